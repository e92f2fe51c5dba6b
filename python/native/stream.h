#pragma once

#include <mutex>

#include "base/fork.h"
#include "gpuwire/stream.h"
#include "loan.h"
#include "waiting.h"

namespace gpuwire::python {

/// A stream, as its queues and stages share it. A call keeps its own pointer to the stream, so
/// another thread may close it at any time.
class SharedStream {
 public:
  explicit SharedStream(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}
  SharedStream(const SharedStream&) = delete;
  SharedStream& operator=(const SharedStream&) = delete;
  ~SharedStream() { close(); }

  /// Raises ValueError once it is closed.
  std::shared_ptr<Stream> open() const;
  bool is_closed() const { return !stream_; }
  void close(Duration send_timeout = Duration::max());

  /// For calls that read or change its config: one at a time, and without the GIL.
  template <class Call>
  auto use(const Call& call) {
    const std::shared_ptr<Stream> stream = open();
    const WithoutGil unlocked;
    const std::scoped_lock turn(mutex_);
    return call(*stream);
  }

  /// At the end of the input: logs the warnings, and raises the stream's error if it has one.
  void conclude();

 private:
  std::shared_ptr<Stream> stream_;
  detail::ProcessStamp stamp_;
  std::mutex mutex_;
};

/// A queue or stage, which lasts as long as its stream.
template <class Part>
struct StreamPart {
  /// Keeps the stream too.
  std::shared_ptr<Part> open() const { return {stream->open(), part}; }
  void conclude() const { stream->conclude(); }

  std::shared_ptr<SharedStream> stream;
  Part* part;
  std::string name;  ///< For messages.
  HeldBufferCounter held_buffers{};
};

using Counters = std::map<std::string, std::uint64_t>;

/// The next of a queue's bursts or a stage's batches. Empty after `timeout` or at the end.
template <class Self>
auto take_next(Self& self, Timeout timeout, const std::optional<UserStream>& user,
               const char* things) {
  const auto source = self.open();
  const TimePoint start = Clock::now();
  decltype(source->next(0ns)) taken;
  const auto attempt = [&](Duration slice) {
    taken = user ? source->next(slice, user->handle) : source->next(slice);
    return taken || source->ended();
  };
  if (wait_for(timeout, attempt, [&] { self.held_buffers.check(start, self.name, things); }) &&
      !taken)
    self.conclude();
  return taken;
}

/// Adds what bursts' and batches' sources have in common. `next` is take_next() in a wrapper.
template <class Self, class Item>
void bind_source(nb::class_<Self>& type,
                 std::optional<Item> (*next)(Self&, Timeout, StreamArgument),
                 const char* next_doc) {
  type.def("next", next, "timeout"_a = nb::none(), nb::kw_only(), "stream"_a.none() = nb::none(),
           next_doc)
      .def("__iter__",
           [](nb::handle_t<Self> self) { return nb::typed<nb::object, Self>(nb::borrow(self)); })
      .def("__next__",
           [next](Self& self) {
             std::optional<Item> item = next(self, {}, {Py_None});
             if (!item) throw nb::stop_iteration();
             return std::move(*item);
           })
      .def_prop_ro(
          "ended", [](const Self& self) { return self.open()->ended(); },
          "Whether the input has ended and all has been taken.");
}

}  // namespace gpuwire::python
