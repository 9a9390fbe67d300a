"""A Celery application with the default settings, and results over AMQP. CELERY_BROKER_URL names its broker."""

from celery import Celery

app = Celery("tasks", backend="rpc://")
app.conf.broker_transport_options = {"confirm_publish": True}


@app.task
def add(left: int, right: int) -> int:
    return left + right
