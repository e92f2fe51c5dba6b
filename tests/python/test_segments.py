"""Segments, sources and events, through Python and the files of `run --output`."""

import json
import struct

import numpy as np
import pytest
from running import run_capture, udp_frame, write_config, write_frames, write_payloads

import gpuwire


def field(offset):
    return [{"bit_offset": offset, "bit_width": 32}]


STAGE = {
    "offset_base": "udp_payload",
    "payload_byte_offset": 8,
    "method": {
        "axes": [
            {"name": "time", "fields": field(0), "per_batch": 4},
            {"name": "antenna", "fields": field(32), "count": 2},
        ]
    },
}


def packets(times, size=16, antennas=(0, 1), shift=0):
    return [
        struct.pack(">II", time + shift * antenna, antenna) + bytes([time % 255 + 1]) * size
        for time in times
        for antenna in antennas
    ]


def test_a_new_packet_size_gets_a_file_and_a_segment_of_its_own(tmp_path):
    capture = write_payloads(tmp_path / "in.pcap", packets(range(8)) + packets(range(8, 20), 32))
    config = write_config(tmp_path, STAGE)
    run = run_capture(config, capture)
    second = np.load(tmp_path / "out.1.npy")
    assert (run.samples.shape, second.shape) == ((8, 2, 16), (12, 2, 32))
    np.testing.assert_array_equal(second[:, 1, 0], range(9, 21))

    with pytest.raises(gpuwire.Error, match="at segment 1"):
        gpuwire.read_capture(config, capture)
    np.testing.assert_array_equal(gpuwire.read_capture(config, capture, segment=1)[0], second)


def test_a_raw_file_goes_on_through_a_new_shape(tmp_path):
    capture = write_payloads(tmp_path / "in.pcap", packets(range(8)) + packets(range(8, 20), 32))
    run_capture(write_config(tmp_path, STAGE), capture, output="out.bin")
    meta = json.loads((tmp_path / "out.bin.meta.json").read_text())
    assert (meta["shape"], meta["dtype"]) == ([1024], "|u1")
    assert [(each["first_byte"], each["batch_shape"]) for each in meta["segments"]] == [
        (0, [4, 2, 16]),
        (256, [4, 2, 32]),
    ]


def test_every_one_of_many_segments_is_listed(tmp_path):
    payloads = packets(range(4)) * 12000
    times_us = [n // 8 * 10**5 + n % 8 for n in range(len(payloads))]
    capture = write_payloads(tmp_path / "in.pcap", payloads, times_us=times_us)
    run = run_capture(write_config(tmp_path, STAGE), capture)
    assert run.has(placed=96000, resyncs=11999), run.text
    assert [each["first_slot"] for each in run.meta["segments"]] == list(range(0, 96000, 8))


def test_events_and_sources_tell_of_a_gap_and_a_wrong_clock(tmp_path):
    payloads = packets(range(8)) + packets(range(12, 40)) + packets(range(40, 1200), shift=9000)
    capture = write_payloads(tmp_path / "in.pcap", payloads + packets(range(1200, 1300)))
    with gpuwire.Stream(write_config(tmp_path, STAGE), pcap=capture) as stream:
        stage = stream.reorder()
        empty = [batch.index for batch in stage if batch.is_empty]
        events = list(iter(stage.next_event, None))
        sources = stage.sources()
    assert empty == [8]
    assert (events[0].kind, events[0].index, events[0].slots) == ("gap", 8, 8)
    assert [(each.kind, each.source) for each in events if each.kind != "gap"] == [
        ("source_left_out", 1),
        ("source_back", 1),
    ]
    assert [(each.name, each.missing, each.late) for each in sources] == [
        ("antenna 0", 4, 0),
        ("antenna 1", 1164, 1160),
    ]


def test_a_short_slot_is_absent_and_keeps_its_samples(tmp_path):
    payloads = packets(range(3)) + packets([3], 6, [0]) + packets([3], antennas=[1])
    capture = write_payloads(tmp_path / "in.pcap", payloads)
    config = write_config(tmp_path, STAGE)
    with gpuwire.Stream(config, pcap=capture) as stream:
        batch = next(stream.reorder())
        assert (batch.short_slots, batch.present_count, batch.idle.any()) == ({6: 6}, 7, False)
        assert list(batch.copy()[3, 0]) == [4] * 6 + [0] * 10
    run_capture(config, capture)
    assert (tmp_path / "out.npy.gaps.csv").read_text().split()[1:] == ["short,6,1,102,10"]


def test_a_capture_read_by_an_sdp_file_keeps_to_the_port_group_and_source(tmp_path):
    def frame(number, value, source=1, group=1, port=5004):
        payload = struct.pack(">BBHII12h", 0x80, 97, number, 12 * number, 7, *[value] * 12)
        plain = udp_frame(payload, port)
        return plain[:26] + bytes([192, 0, 2, source, 232, 1, 1, group]) + plain[34:]

    others = [{"source": 2}, {"group": 2}, {"port": 5006}, {}]
    frames = [frame(n, -1 if other else n, **other) for n in range(64) for other in others]
    (tmp_path / "audio.sdp").write_text(
        "v=0\nm=audio 5004 RTP/AVP 97\nc=IN IP4 232.1.1.1/32\na=rtpmap:97 L16/48000\n"
        "a=source-filter: incl IN IP4 232.1.1.1 192.0.2.1\n"
    )
    capture = write_frames(tmp_path / "in.pcap", frames)
    samples, _ = gpuwire.read_capture(tmp_path / "audio.sdp", capture)
    np.testing.assert_array_equal(samples[:, 0], range(64))


@pytest.mark.parametrize("bits", [16, 2])
def test_sigmf_without_data_types_gives_the_type_that_the_stream_announces(tmp_path, bits):
    def frame(number):
        return struct.pack("<IIII16x", 5, number, 12, 1 << 31 | bits - 1 << 26) + bytes(64)

    capture = write_payloads(tmp_path / "in.pcap", [frame(number) for number in range(8)])
    config = write_config(tmp_path, {"method": {"vdif": {"frames_per_second": 8}}})
    run = run_capture(config, capture, output="out.sigmf-data")
    if bits == 2:
        assert run.status != 0
        assert "uint2 samples, for which SigMF has no type" in run.text
        return
    described = json.loads((tmp_path / "out.sigmf-meta").read_text())["global"]
    assert (described["core:datatype"], described["core:sample_rate"]) == ("cu16_le", 8 * 16)
