"""Every route: the API's and the pages'. `ApiRoutesMiddleware` chooses this URLconf for the requests that need it."""

from django.urls import path

from dashboard import urls
from dashboard.api import api

urlpatterns = [path("api/v1/", api.urls), *urls.urlpatterns]
