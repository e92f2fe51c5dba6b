"""With no options, a stream loses nothing that it has room for, and says what it does lose."""

import logging
import socket
import struct
import threading
import time

import pytest
from running import free_port, write_payloads
from support import eventually, script

import gpuwire


def counter_config(port, **stage):
    counter = {"sequence_number": {"bit_offset": 0, "bit_width": 32}, "packets_per_batch": 16}
    stage = {
        "offset_base": "udp_payload",
        "payload_byte_offset": 4,
        "method": {"seq_packets_per_batch": counter},
    } | stage
    address = {"local_addr": f"udp://127.0.0.1:{port}"}
    return {"interfaces": [{"socket_config": address, "rx": {"reorder_configs": [stage]}}]}


def numbered(numbers, size=1000):
    return [struct.pack(">I", number) + bytes([number % 251]) * size for number in numbers]


def send_to(port, payloads, pause=0.0):
    with socket.socket(type=socket.SOCK_DGRAM) as source:
        for number, payload in enumerate(payloads):
            source.sendto(payload, ("127.0.0.1", port))
            if number % 16 == 15:
                time.sleep(pause)


@pytest.mark.parametrize(("size", "count"), [(1000, 2048), (64, 8192), (8000, 2048)])
def test_a_consumer_that_pauses_loses_nothing(size, count):
    port = free_port()
    with gpuwire.Stream(counter_config(port)) as stream:
        send_to(port, numbered(range(count), size), pause=0.002)  # No batch is taken meanwhile.
        stage = stream.reorder()
        for number in range(count // 16):
            with stage.next(20) as batch:
                assert (batch.id, batch.present_count) == (number, 16)
                assert batch.copy()[15, 0] == (number * 16 + 15) % 251
        assert stream.warnings == []


def test_a_warning_is_logged_while_the_stream_runs_and_again_with_its_last_numbers(caplog):
    def malformed():
        return [each for each in caplog.records if "malformed" in each.message]

    port = free_port()
    with gpuwire.Stream(counter_config(port, packet_size=1000)) as stream:
        send_to(port, numbered(range(32)) + numbered(range(32, 40), 1200))
        assert eventually(malformed)
        assert any("malformed" in text for text in stream.warnings)
        for number in range(40, 60):
            send_to(port, numbered([number], 1200))
            time.sleep(0.04)
    assert (malformed()[0].name, malformed()[0].levelno) == ("gpuwire", logging.WARNING)
    assert 2 <= len(malformed()) <= 4
    assert "28 " in malformed()[-1].message


def test_a_program_that_sets_nothing_up_and_never_closes_sees_its_warnings():
    port = free_port()
    outcome = script(f"""
        import socket
        stream = gpuwire.Stream({counter_config(port, packet_size=500)!r})
        socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(1004), ("127.0.0.1", {port}))
        while stream.reorder().counters()["received"] == 0:
            pass
        del stream
    """)
    assert outcome.returncode == 0
    assert "malformed" in outcome.stderr


@pytest.mark.parametrize(
    ("types", "words"),
    [
        ({"input_type": "uint16", "output_type": "fp16"}, "overflow to infinity"),
        ({"input_type": "int16", "output_type": "int8"}, "clip"),
        ({"input_type": "int8", "output_type": "int8", "scale": 2}, "clip"),
        ({"input_type": "uint8", "output_type": "int8"}, "clip"),
        ({"input_type": "uint8", "output_type": "int8", "offset": 128}, None),
        ({"input_type": "int16", "output_type": "fp16"}, None),
        ({"input_type": "int16", "output_type": "int8", "saturate": True}, None),
    ],
)
def test_a_conversion_that_can_clip_says_so(tmp_path, caplog, types, words):
    capture = write_payloads(tmp_path / "a.pcap", numbered(range(16)))
    gpuwire.read_capture(counter_config(5000, data_types=types), capture)
    assert [words in text for text in caplog.messages] == ([True] if words else [])


def socket_stream(**socket_config):
    regions = [{"name": name, "kind": "host", "num_bufs": 4096, "buf_size": 8000} for name in "rt"]
    queue = {"id": 0, "timeout_us": 1000}
    interface = {
        "name": "port",
        "socket_config": socket_config,
        "rx": {"queues": [queue | {"memory_regions": ["r"]}]},
        "tx": {"queues": [{"id": 0, "memory_regions": ["t"]}]},
    }
    return gpuwire.Stream({"memory_regions": regions, "interfaces": [interface]})


def send_burst(stream, *payloads):
    burst = stream.tx().acquire(20)
    for payload in payloads:
        burst.append(payload)
    stream.tx().send(burst)


def test_closing_sends_what_is_queued_to_a_reader_that_pauses():
    sizes = []

    def read():
        with listener.accept()[0] as connection:
            time.sleep(1.5)
            sizes.extend(map(len, iter(lambda: connection.recv(1 << 20), b"")))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        address = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        with socket_stream(mode="client", remote_addr=address) as stream:
            for _ in range(60):
                send_burst(stream, *[bytes(8000)] * 64)
        reader.join(20)
    assert sum(sizes) == 60 * 64 * 8000


class Server:
    def __init__(self, scheme, **options):
        self.kind = socket.SOCK_DGRAM if scheme == "udp" else socket.SOCK_STREAM
        self.port = free_port(self.kind)
        self.stream = socket_stream(local_addr=f"{scheme}://127.0.0.1:{self.port}", **options)

    def greeted_by_new_client(self):
        client = socket.socket(type=self.kind)
        client.settimeout(20)
        client.connect(("127.0.0.1", self.port))
        client.send(b"x")
        self.stream.rx().next(20).release()
        return client


@pytest.mark.parametrize("scheme", ["udp", "tcp"])
@pytest.mark.parametrize("options", [{}, {"reply_to": "last"}])
def test_a_servers_output_stays_with_its_first_client_unless_told_otherwise(scheme, options):
    server = Server(scheme, **options)
    with server.stream, server.greeted_by_new_client() as first:
        send_burst(server.stream, b"1")
        assert first.recv(9) == b"1"
        with server.greeted_by_new_client() as second:
            send_burst(server.stream, b"2")
            assert (second if options else first).recv(9) == b"2"


@pytest.mark.parametrize("scheme", ["udp", "tcp"])
def test_a_server_turns_to_the_next_client_once_the_first_has_gone(scheme):
    server = Server(scheme)
    with server.stream:
        server.greeted_by_new_client().close()
        with server.greeted_by_new_client() as second:
            second.settimeout(0.05)

            def is_answered():
                second.send(b"x")
                send_burst(server.stream, b"2")
                try:
                    return second.recv(1) == b"2"
                except TimeoutError:
                    return False

            assert eventually(is_answered)
