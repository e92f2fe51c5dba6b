from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpuwire._native import Stream

if TYPE_CHECKING:
    from prometheus_client import Metric


class PrometheusCollector:
    """Gives a stream's counters to prometheus_client, under the names of `gpuwire run --metrics`.

    Pass it to `REGISTRY.register`. It gives nothing once the stream is closed.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def collect(self) -> "Iterable[Metric]":
        from prometheus_client import Metric

        families: dict[str, Metric] = {}
        for name, description, labels, value in (
            [] if self._stream.closed else self._stream.counters()
        ):
            if name not in families:
                families[name] = Metric(f"gpuwire_{name}", description, "counter")
            families[name].add_sample(f"gpuwire_{name}_total", labels, value)
        return families.values()
