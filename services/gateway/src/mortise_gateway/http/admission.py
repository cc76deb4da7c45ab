"""Admits a request: this is where it takes its share of the gateway's capacity and of its key's rates."""

from functools import partial
from typing import Self

from mortise_common.errors import RequestError
from mortise_gateway.access.capacity import Slots
from mortise_gateway.access.rates import Reservation
from mortise_gateway.backends.backend import Backend
from mortise_gateway.core.background import in_thread_if
from mortise_gateway.core.context import CallContext, Meter
from mortise_gateway.core.request import Request
from mortise_gateway.gateway import Gateway
from mortise_gateway.http.exchange import Exchange
from mortise_gateway.storage.shelf import Shelf
from mortise_gateway.telemetry.record import note_meter, note_model


class Admission:
    """Holds a slot for one request from before its body is read. Leaving it settles the request's tokens."""

    def __init__(self, gateway: Gateway, exchange: Exchange) -> None:
        self.slots = Slots(gateway.capacity, exchange.key)
        self.exchange = exchange
        self.shelf = Shelf(gateway.store, exchange.key.name)
        self._catalog = gateway.catalog
        self._rates = gateway.rates
        self._unsettled: Reservation | None = None

    def __enter__(self) -> Self:
        self.slots.hold_choices(1)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.settle(refused=isinstance(error, RequestError))
        self.slots.release()

    def backend_for(self, model: str | None) -> Backend:
        """Finds a model that the request's key may use, and notes it as the request's."""
        backend = self._catalog.resolve(model, self.exchange.key.models)
        note_model(backend.deployment.name)
        return backend

    async def admit(self) -> CallContext:
        """Counts a request that reserves no tokens against its key's rate."""
        if self.exchange.key.rates:
            await self._new_reservation().reserve()
        return self._context(Meter())

    async def admit_generation(self, request: Request, backend: Backend) -> CallContext:
        """Takes a slot for each choice, and reserves the tokens that the request may use on the backend."""
        if request.choices > 1:
            self.slots.hold_choices(request.choices)
        if not self.exchange.key.limits_tokens:
            return await self.admit()
        prompt_tokens = await in_thread_if(request.large, partial(backend.estimate_prompt_tokens, request))
        return await self.admit_input(prompt_tokens, request.choices, request.max_tokens)

    async def admit_input(self, tokens: int, choices: int = 0, max_tokens: int | None = None) -> CallContext:
        """Reserves the estimated tokens of an input, and those of any replies to it."""
        if not self.exchange.key.limits_tokens:
            return await self.admit()
        reservation = self._new_reservation()
        await reservation.reserve(tokens, choices, max_tokens)
        self._unsettled = reservation
        return self._context(Meter(reservation.spend))

    def settle(self, *, refused: bool = False) -> None:
        """Corrects the reservation to what was used. Call it before a whole reply, whose headers show the count."""
        if self._unsettled:
            self._unsettled.settle(refused=refused)
            self._unsettled = None

    def _new_reservation(self) -> Reservation:
        self.exchange.reservation = self._rates.reservation(self.exchange.key)
        return self.exchange.reservation

    def _context(self, meter: Meter) -> CallContext:
        note_meter(meter)
        key = self.exchange.key
        return CallContext(self.exchange.request_id, key.cache_salt, meter, key.priority)
