"""A Django REST framework API on PostgreSQL, with integer IDs, UUIDs and slugs.

Arguments: the port to serve on, and the database's port.
"""

import sys
import uuid

import django
from django.conf import settings
from django.db import connection, models
from gunicorn.app.base import BaseApplication

port, database_port = sys.argv[1:]

settings.configure(
    SECRET_KEY="a-secret-for-tests",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "UNAUTHENTICATED_USER": None,
    },
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": "127.0.0.1",
            "PORT": database_port,
            "NAME": "postgres",
            "USER": "root",
            "CONN_MAX_AGE": None,
        }
    },
)
django.setup()
urlpatterns = []


class Order(models.Model):
    class Meta:
        app_label = "shop"


class Ticket(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        app_label = "shop"


class Article(models.Model):
    slug = models.SlugField(unique=True, allow_unicode=True)

    class Meta:
        app_label = "shop"


def view_set(thing, lookup):
    from rest_framework import serializers, viewsets

    class Serializer(serializers.ModelSerializer):
        class Meta:
            model = thing
            fields = "__all__"

    class ViewSet(viewsets.ModelViewSet):
        queryset = thing.objects.all()
        serializer_class = Serializer
        lookup_field = lookup

    return ViewSet


class Server(BaseApplication):
    def load_config(self):
        self.cfg.set("bind", f"127.0.0.1:{port}")
        self.cfg.set("threads", 4)
        self.cfg.set("keepalive", 60)

    def load(self):
        from django.core.wsgi import get_wsgi_application

        return get_wsgi_application()


def main():
    from rest_framework.routers import DefaultRouter

    router = DefaultRouter()
    with connection.schema_editor() as editor:
        for thing, lookup in [(Order, "pk"), (Ticket, "pk"), (Article, "slug")]:
            editor.create_model(thing)
            router.register(f"{thing.__name__.lower()}s", view_set(thing, lookup))
    connection.close()
    urlpatterns.extend(router.urls)
    Server().run()


main()
