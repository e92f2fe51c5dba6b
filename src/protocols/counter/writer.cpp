#include "protocols/counter/counter.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {
namespace {

class CounterWriter final : public ConfiguredWriter {
 public:
  explicit CounterWriter(const SentStream& stream)
      : ConfiguredWriter(stream),
        cycle_(stream.stage.cyclic_sequence ? Int128{stream.cycle_buffers} * stream.grid.rows : 0) {
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    const ReorderMethod& method = stream_.stage.method;
    const Int128 count = cycle_ != 0 ? floor_mod<Int128>(place.index, cycle_) : place.index;
    put(method.sequence_number, count, to);
    if (method.batch_number) put(*method.batch_number, floor_div(count, stream_.grid.rows), to);
  }

 private:
  Int128 cycle_;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_counter_writer(const SentStream& stream) {
  return std::make_unique<CounterWriter>(stream);
}

}  // namespace gpuwire::detail
