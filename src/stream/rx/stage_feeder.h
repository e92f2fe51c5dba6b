#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "base/notifier.h"
#include "gpuwire/reorder.h"
#include "stream/rx/arrival_order.h"

namespace gpuwire::detail {

/// A stream's reorder stage: reads its inputs in turn, decides when the GPU is given the packets
/// read so far, and releases them once it has finished. A thread of its own runs it, or its only
/// poller does.
class StageFeeder final : public Reorder, StageBacklog {
 public:
  StageFeeder(const StageSpec& spec, Diagnostics& diagnostics);
  StageFeeder(const StageFeeder&) = delete;
  StageFeeder& operator=(const StageFeeder&) = delete;
  ~StageFeeder();

  // Set-up.

  /// The first StageSpec::inputs are kept in step. Any further one seldom has packets.
  template <class Input>
  Input& add_input(std::unique_ptr<Input> input) {
    return static_cast<Input&>(*inputs_.emplace_back(std::move(input)));
  }
  /// For all of its inputs, or none. They are then read in the order of their packets' stamps.
  void read_by_arrival(ChunkInput& input) { arrival_order_.add(input); }
  void expect_interfaces(std::size_t count) { open_interfaces_ = count; }
  /// The thread runs the stage until its input has ended, and finishes it.
  void start_thread(std::string name, std::optional<int> core);
  /// Without a thread: while the stage waits for an output buffer, `poll` takes packets in.
  void set_poll(std::function<State()> poll) { poll_ = std::move(poll); }
  bool has_thread() const { return has_thread_; }
  /// For the writers of its inputs.
  Notifier& notifier() { return notifier_; }

  /// Does what can be done now, and returns when to call again at the latest.
  TimePoint service();
  /// Runs the stage until its input has ended, takes the rest, and ends the batches whatever
  /// happens.
  void run();
  /// One interface's writers have been flushed for the last time. The input ends with the last.
  void end_interface() {
    if (--open_interfaces_ == 0) end_input();
  }
  void join();

  using Reorder::stage;

 private:
  State hold_packets() override;
  std::uint64_t dropped_packets() const override;
  void release_pushes(std::uint64_t completed);
  void end_input();
  bool has_packets() const;
  bool has_readable_packets();
  std::size_t read_in_turn(TimePoint now);
  bool read_inputs(TimePoint now);
  bool is_push_due(TimePoint now, bool is_idle);
  void push();
  void release_finished(TimePoint now);
  void wait(TimePoint deadline, bool spins);

  Diagnostics& diagnostics_;
  std::vector<std::unique_ptr<StageInput>> inputs_;
  ArrivalOrder arrival_order_;
  std::size_t unpushed_ = 0;  ///< Packets read since the last push.
  TimePoint push_deadline_ = kNever;
  std::uint64_t pushed_ = 0;
  std::uint64_t released_ = 0;
  TimePoint next_gpu_poll_;
  TimePoint last_packet_;
  TimePoint next_review_;
  std::function<State()> poll_;
  bool is_discarding_ = false;  ///< The backlog has been full in this round of reading.
  alignas(64) Notifier notifier_;
  alignas(64) std::atomic<bool> input_ended_{false};
  bool has_thread_ = false;  ///< Pollers read it, so it lies apart from what the stage writes.
  std::atomic<std::size_t> open_interfaces_{1};
  std::jthread thread_;
};

}  // namespace gpuwire::detail
