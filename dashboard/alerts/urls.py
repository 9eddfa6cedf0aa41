from django.urls import path

from dashboard.alerts import views

urlpatterns = [
    path("alerts", views.alerts, name="alerts"),
    path("alerts/<int:id>", views.alert, name="alert"),
    path("alerts/<int:id>/acknowledge", views.acknowledge, name="alert-acknowledge"),
    path("alerts/<int:id>/unacknowledge", views.unacknowledge, name="alert-unacknowledge"),
    path("alerts/<int:id>/silence", views.silence_alert, name="alert-silence"),
    path("alerts/silences", views.silences, name="silences"),
    path("alerts/silences/new", views.new_silence, name="silence-new"),
    path("alerts/silences/<int:id>/end", views.end_silence, name="silence-end"),
    path("alerts/receivers", views.receivers, name="receivers"),
    path("alerts/receivers/test", views.send_test, name="receiver-test"),
    path("alerts/deliveries", views.deliveries, name="deliveries"),
    path("alerts/deliveries/<int:id>", views.delivery, name="delivery"),
    path("metrics", views.metrics, name="metrics"),
]
