// Reads a header that `method.axes` cannot describe, since its length varies.
//
//   custom_decoder CAPTURE
//
// Each datagram has a kind (1 for samples), the header's length in bytes, a sensor, a spare byte,
// and a big-endian count of 32 bits. Options may follow, and then come 16-bit samples.

#include <gpuwire/gpuwire.h>

#include <cstdio>

namespace {

class SensorDecoder final : public gpuwire::Decoder {
 public:
  std::uint32_t header_bytes() const noexcept override { return 8; }

  gpuwire::PacketPlacement decode(std::span<const std::byte> header,
                                  std::uint32_t packet_bytes) const noexcept override {
    using Kind = gpuwire::PacketPlacement::Kind;
    const auto byte = [&](std::size_t at) { return static_cast<std::uint32_t>(header[at]); };
    if (header.size() < 8 || byte(1) < 8 || byte(1) > packet_bytes) return {Kind::malformed};
    if (byte(0) != 1) return {Kind::control};
    const std::uint32_t count = byte(4) << 24 | byte(5) << 16 | byte(6) << 8 | byte(7);
    return {.values = {count, byte(2)},
            .samples_offset = byte(1),
            .samples_bytes = packet_bytes - byte(1)};
  }
};

gpuwire::Config make_config() {
  gpuwire::ReorderConfig stage{.name = "sensors"};
  stage.offset_base = gpuwire::OffsetBase::udp_payload;
  stage.method.decoder = std::make_shared<SensorDecoder>();
  stage.method.axes = {{.name = "time", .per_batch = 4, .modulus = gpuwire::AxisValue{1} << 32},
                       {.name = "sensor", .count = 2}};
  stage.data_types = {gpuwire::SampleType::int16, gpuwire::SampleType::fp32,
                      gpuwire::Endianness::network};
  // Regions, a queue and a flow are filled in.
  gpuwire::InterfaceConfig input{.socket_config = {{.local_addr = "udp://127.0.0.1:5000"}}};
  input.rx.reorder_configs = {stage};
  return {.stream_type = gpuwire::StreamType::socket, .interfaces = {input}};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: custom_decoder CAPTURE\n", stderr);
    return 2;
  }
  try {
    gpuwire::Stream stream{make_config(), {.pcap = argv[1]}};
    for (const gpuwire::Batch batch : stream.reorder("sensors").batches()) {
      std::printf("time %ld: %zu of %zu slots, starting with %g\n", batch.index(),
                  batch.present_count(), batch.slots(), batch.view<float>()[0]);
    }
  } catch (const gpuwire::Error& error) {
    std::fprintf(stderr, "%s\n%s\n", error.what(), error.advice());
    return 1;
  }
}
