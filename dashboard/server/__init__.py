"""What turns the Django project into running processes: start-up, parts, health, limits and logs."""
