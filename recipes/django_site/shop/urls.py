from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from shop import jobs


def status(request):
    return JsonResponse({"unbilled": jobs.orders.size()})


@require_POST
def order(request, order_id):
    jobs.orders.put(order_id.encode())
    return JsonResponse({})


urlpatterns = [path("", status), path("orders/<order_id>", order)]
