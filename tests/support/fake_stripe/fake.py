import threading

from .api import Api
from .catalog import Catalog
from .checkout import Checkout
from .customers import Customers
from .events import Events
from .invoice_items import InvoiceItems
from .invoices import Invoices
from .payments import Payments
from .server import Server
from .subscriptions import Subscriptions


class FakeStripe(
    Api, Catalog, Checkout, Customers, Events, InvoiceItems, Invoices, Payments, Subscriptions
):
    def __enter__(self):
        self._server = Server(self._answer)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.stop()
        self._thread.join()
