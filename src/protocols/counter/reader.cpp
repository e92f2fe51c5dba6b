#include "protocols/counter/counter.h"

#include "protocols/counter/layout.h"
#include "protocols/header_fields.h"

namespace gpuwire::detail {
namespace {

class CounterProtocol final : public Protocol {
 public:
  CounterProtocol(const Context& context, const Layout& layout)
      : Protocol(context), layout_(layout) {
    format_.time.modulus = Int128{layout.max_raw} + 1;
    format_.time.counter_cycle = static_cast<double>(format_.time.modulus);
    const Bits& batch = layout.batch_number;
    const bool has_batch = batch.width != 0;
    RunFields fields(
        std::min(layout.sequence.first_byte(), has_batch ? batch.first_byte() : UINT32_MAX),
        std::max(layout.sequence.end_byte(), batch.end_byte()), 1);
    if (has_batch) fields.constant(batch);
    set_run_fields(fields.rising(layout.sequence));
  }

  std::uint32_t header_bytes() const override { return layout_.end_byte; }

  void read(std::span<const Datagram> datagrams) override {
    const Layout layout = layout_;  // A copy can stay in registers.
    read_each(datagrams, [&](const Datagram& datagram) {
      const Located found = layout.locate(datagram);
      if (found.samples == nullptr)
        return reject(kWithoutFields, layout.first_byte, layout.end_byte);
      add(datagram, found.samples - datagram.data, found.bytes).time_low = found.raw;
    });
  }

 private:
  Layout layout_;
};

}  // namespace

std::unique_ptr<Protocol> make_counter_protocol(const ProtocolContext& context) {
  return std::make_unique<CounterProtocol>(context,
                                           make_layout(context.config, context.cycle_buffers));
}

}  // namespace gpuwire::detail
