"""An FX correlator across hosts, in PyTorch.

Each F rank receives some antennas as VITA 49, channelises them, and sends each band to its X rank
as SPEAD. Each X rank correlates all antennas in its band, and prints a line for each integration.
The first ranks are F ranks, and the last `--bands` are X ranks:

    torchrun --nproc-per-node 4 correlator.py --seconds 20 &
    python correlator.py --simulate --ranks 4 --seconds 20

It runs under mpirun too. Between hosts, give `--hosts` an address for each rank. The ranks share
nothing but packets, so one that fails takes only its own antennas or band with it.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from typing import Any

import torch

import gpuwire

SAMPLES_PER_PACKET = 512
PACKETS_PER_BATCH = 32
SAMPLES_PER_BATCH = SAMPLES_PER_PACKET * PACKETS_PER_BATCH
SAMPLE_TYPES = {"input_type": "int8", "output_type": "fp32", "complex": True}
# The noise in 8 bits: far above a step, and far below what clips.
NOISE_LEVEL = 20


class Layout:
    """Which rank does what, and the configs of the streams between them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.f_ranks = options.ranks - options.bands
        if self.f_ranks < 1 or options.antennas % self.f_ranks or options.channels % options.bands:
            raise SystemExit(
                "The F ranks must share the antennas evenly, and the bands the channels."
            )
        self.spectra = SAMPLES_PER_BATCH // options.channels
        self.band_channels = options.channels // options.bands
        self.on_gpu = torch.cuda.is_available() and gpuwire.gpu_count() > 0

    def address(self, rank: int) -> str:
        hosts = self.options.hosts
        return f"udp://{hosts[rank % len(hosts)]}:{self.options.port + rank}"

    def antennas_of(self, f_rank: int) -> list[int]:
        each = self.options.antennas // self.f_ranks
        return list(range(f_rank * each, (f_rank + 1) * each))

    def config(self, rank: int, stage: dict[str, Any]) -> dict[str, Any]:
        """The same config receives a stream on that rank, and sends it from any other."""
        stage |= {"data_types": SAMPLE_TYPES, "reorder_type": "gpu" if self.on_gpu else "cpu"}
        socket = {"local_addr": self.address(rank)}
        return {"interfaces": [{"socket_config": socket, "rx": {"reorder_configs": [stage]}}]}

    def voltages(self, antennas: list[int]) -> dict[str, Any]:
        """With a sample rate, every F rank gives the same stretch of time the same batch id."""
        keys = {"sample_rate": self.options.sample_rate, "packets_per_batch": PACKETS_PER_BATCH}
        return {
            "method": {"vita49": keys | {"stream_ids": antennas}},
            "order": ["stream", "time"],
            "packet_size": 2 * SAMPLES_PER_PACKET,
        }

    def bands(self, antennas: list[int], bands: list[int]) -> dict[str, Any]:
        """A heap has one antenna's spectra of one batch, in one band."""
        rate = f"{self.options.sample_rate}/{SAMPLES_PER_BATCH}"
        axes = [
            {"name": "time", "item": 0x1600, "per_batch": 1, "rate": rate},
            {"name": "antenna", "item": 0x4101, "values": antennas},
            {"name": "band", "item": 0x4103, "values": bands},
        ]
        heap_bytes = 2 * self.spectra * self.band_channels
        return {"method": {"spead": {"heap_bytes": heap_bytes, "axes": axes}}}


def batches(config: dict[str, Any], seconds: float) -> Iterator[gpuwire.Batch]:
    with gpuwire.Stream(config) as stream:
        print(json.dumps({"listening": config["interfaces"][0]["socket_config"]}), flush=True)
        stage, end = stream.reorder(), time.monotonic() + seconds
        while time.monotonic() < end:
            if (batch := stage.next(0.2)) is not None:
                with batch:
                    yield batch


def run_f_rank(layout: Layout, rank: int) -> None:
    options, antennas = layout.options, layout.antennas_of(rank)
    x_ranks = range(layout.f_ranks, options.ranks)
    outgoing = layout.bands(antennas, list(range(options.bands)))
    outgoing["send"] = {"split_by": "band", "to": [layout.address(each) for each in x_ranks]}
    incoming = layout.config(rank, layout.voltages(antennas))
    with gpuwire.Sender(layout.config(x_ranks[0], outgoing)) as sender:
        for batch in batches(incoming, options.seconds):
            voltages = torch.from_dlpack(batch).reshape(len(antennas), -1, options.channels)
            spectra = torch.fft.fftshift(torch.fft.fft(voltages, norm="ortho"), -1)
            by_band = spectra.unflatten(-1, (options.bands, -1)).transpose(1, 2)
            # An antenna that lacks a packet is left out of the whole batch.
            is_whole = torch.from_numpy(batch.present.copy()).all(1)
            sender.send(by_band[None], index=batch.id, present=is_whole[None])


def find_delays(visibilities: torch.Tensor, channels: int) -> list[float]:
    """By how many samples each antenna lags the first, from the slope of its phase."""
    finer = 16
    lags = torch.fft.ifft(visibilities[:, :, 0].T, finer * channels).abs().argmax(1) / finer
    return [(float(lag) + channels / 2) % channels - channels / 2 for lag in lags]


def run_x_rank(layout: Layout, rank: int) -> None:
    options, band = layout.options, rank - layout.f_ranks
    incoming = layout.config(rank, layout.bands(list(range(options.antennas)), [band]))
    device = "cuda" if layout.on_gpu else "cpu"
    shape = (layout.band_channels, options.antennas, options.antennas)
    sums = torch.zeros(shape, dtype=torch.complex64, device=device)
    counts = torch.zeros(shape[1:], device=device)
    for number, batch in enumerate(batches(incoming, options.seconds), 1):
        present = torch.from_dlpack(batch.present).flatten().float()
        spectra = torch.from_dlpack(batch).reshape(options.antennas, -1, layout.band_channels)
        spectra = (spectra * present[:, None, None]).permute(2, 0, 1)
        sums += spectra @ spectra.mH
        counts += torch.outer(present, present)
        if number % options.integrate != 0:
            continue
        visibilities = sums / (counts.clamp(min=1) * layout.spectra)
        delays = find_delays(visibilities, options.channels)
        weights = (counts[0] / options.integrate).tolist()
        known = [delay if weight else None for delay, weight in zip(delays, weights, strict=True)]
        shares = (counts.diagonal() / options.integrate).tolist()
        print(json.dumps({"band": band, "present": shares, "delays": known}), flush=True)
        sums.zero_()
        counts.zero_()


def simulate(layout: Layout) -> None:
    """Stands in for the digitisers. Antenna N sees the sky N times --delay samples late."""
    options = layout.options
    stage = layout.voltages(list(range(options.antennas)))
    stage["send"] = {"split_by": "stream", "to": [layout.address(f) for f in range(layout.f_ranks)]}
    shape = (options.antennas, SAMPLES_PER_BATCH)
    with gpuwire.Sender(layout.config(0, stage)) as sender:
        for _ in range(round(options.seconds * options.sample_rate / SAMPLES_PER_BATCH)):
            sky = torch.randn(SAMPLES_PER_BATCH, dtype=torch.complex64)
            seen = torch.stack([sky.roll(n * options.delay) for n in range(options.antennas)])
            voltages = NOISE_LEVEL * (0.6 * seen + 0.8 * torch.randn(shape, dtype=torch.complex64))
            sender.send(voltages.unflatten(1, (PACKETS_PER_BATCH, -1)))


def from_launcher(torchrun: str, open_mpi: str, mpich: str) -> int | None:
    values = (os.environ.get(name) for name in (torchrun, open_mpi, mpich))
    return next((int(value) for value in values if value is not None), None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    ranks = from_launcher("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
    parser.add_argument("--ranks", type=int, default=ranks, required=ranks is None)
    parser.add_argument("--hosts", nargs="+", default=["127.0.0.1"], help="one for each rank")
    parser.add_argument("--port", type=int, default=7100, help="of rank 0; the others follow")
    parser.add_argument("--antennas", type=int, default=4)
    parser.add_argument("--bands", type=int, default=2)
    parser.add_argument("--channels", type=int, default=256, choices=[2**n for n in range(4, 15)])
    parser.add_argument("--sample-rate", type=int, default=262144)
    parser.add_argument("--integrate", type=int, default=16, help="batches in a line")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--simulate", action="store_true", help="be the antennas")
    parser.add_argument("--delay", type=int, default=3, help="in samples, for --simulate")
    options = parser.parse_args()
    layout = Layout(options)
    rank = from_launcher("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
    if options.simulate:
        simulate(layout)
    elif rank is None:
        parser.error("start the ranks with torchrun or mpirun")
    elif rank < layout.f_ranks:
        run_f_rank(layout, rank)
    else:
        run_x_rank(layout, rank)


if __name__ == "__main__":
    main()
