#pragma once
// The suite that every engine with `reorder_engine: hw` passes.

#include <deque>
#include <functional>

#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {

struct ScatteringEngine {
  const char* name;
  Engine engine;
  const char* from = nullptr;
  const char* to = nullptr;
  MemoryKind packets = MemoryKind::host;
  MemoryKind batches = MemoryKind::host;
  /// Makes the NIC, which lasts as long as what it returns. Null if there is none here.
  std::function<std::shared_ptr<void>()> make_nic = [] { return std::make_shared<int>(); };
  std::size_t sample_bytes = 400;

  friend std::ostream& operator<<(std::ostream& out, const ScatteringEngine& each) {
    return out << each.name;
  }
};

class DirectlyPlaced : public testing::TestWithParam<ScatteringEngine> {
 protected:
  void SetUp() override;
  void open(std::uint32_t slots, const std::vector<std::string>& overrides = {});
  /// Sends these payloads a few at a time, and takes the batches that they complete.
  void pass(const std::vector<Bytes>& payloads);
  /// Stops the stream, and takes the rest.
  void finish();
  Reorder& stage() { return stream_->reorder("samples"); }

  const std::size_t sample_bytes_ = GetParam().sample_bytes;
  std::shared_ptr<void> nic_;
  std::optional<Stream> stream_;
  std::vector<Delivered> delivered_;

 private:
  void take_batches();

  std::uint64_t sent_ = 0;
  /// The last few batches are kept, with their index in delivered_, and must not change.
  std::deque<std::pair<Batch, std::size_t>> held_;
};

}  // namespace gpuwire::test
