#include "protocols/counter.h"

namespace gpuwire::detail {
namespace {

class CounterProtocol final : public Protocol {
 public:
  CounterProtocol(const Context& context, const Layout& layout)
      : Protocol(context), layout_(layout) {
    format_.time.modulus = Int128{layout.max_raw} + 1;
    format_.time.counter_cycle = static_cast<double>(format_.time.modulus);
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

std::unique_ptr<Protocol> make_counter_protocol(const Protocol::Context& context,
                                                const Layout& layout) {
  return std::make_unique<CounterProtocol>(context, layout);
}

}  // namespace gpuwire::detail
