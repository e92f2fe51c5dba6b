#include "protocols/axes/axes.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {
namespace {

class AxesWriter final : public ConfiguredWriter {
 public:
  explicit AxesWriter(const SentStream& stream)
      : ConfiguredWriter(stream), axes_(stream.stage.method.axes), values_(stream, axes_) {}

  std::optional<std::int64_t> index_at(std::int64_t utc_ns) const override {
    return values_.index_at(utc_ns);
  }
  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    values_.start(index, utc_ns);
  }
  void write(const PacketPlace& place, std::byte* to) const override {
    put(axes_[0].fields, values_.on_time(place.index), to);
    for (std::size_t axis = 1; const std::uint64_t value : values_.of_cell(place.cell))
      put(axes_[axis++].fields, value, to);
  }

 private:
  const std::vector<AxisConfig>& axes_;
  AxisValues values_;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_axes_writer(const SentStream& stream) {
  return std::make_unique<AxesWriter>(stream);
}

}  // namespace gpuwire::detail
