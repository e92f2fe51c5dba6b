#include <sys/wait.h>

#include <filesystem>

#include "support/files.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// Whether a forked child runs `body` with no failure, and ends.
bool passes_in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    body();
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// Sockets, shared memory, event files and the like.
std::ptrdiff_t count_unnamed_files() {
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/proc/self/fd"), [](auto& file) {
        std::error_code gone;
        return std::filesystem::read_symlink(file, gone).string().find(':') != std::string::npos;
      });
}

TEST(Fork, AChildHoldsNothingOfAnEngineAndTheParentGoesOn) {
  const std::ptrdiff_t before = count_unnamed_files();
  std::optional<TransferEngine> engine(TransferOptions{.transport = "tcp"});
  std::optional memory = engine->allocate(16);
  std::optional request = engine->session(*memory, memory->descriptor()).request();
  std::optional remote = engine->connect(engine->descriptor());
  std::optional note = remote->notify("before");
  ASSERT_EQ(note->wait(kMaxWait), TransferStatus::done);

  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_LE(count_unnamed_files(), before);
    EXPECT_EQ(request->write({0, 8, 8}), TransferStatus::forked);
    EXPECT_EQ(remote->notify("from the child").wait(), TransferStatus::forked);
    EXPECT_FALSE(engine->next_notification(1h));
    EXPECT_THAT(error_of([&] { engine->allocate(1); }),
                HasSubstr("lifecycle: this object was made before a fork"));
    EXPECT_THAT(error_of([&] { engine->session(*memory, memory->descriptor()); }),
                HasSubstr("fork"));
    note.reset();
    remote.reset();
    request.reset();
    memory.reset();
    engine.reset();
  }));

  memory->data()[0] = std::byte{5};
  request->write({0, 8, 8});
  ASSERT_EQ(request->wait(kMaxWait), TransferStatus::done);
  EXPECT_EQ(memory->data()[8], std::byte{5});
  EXPECT_EQ(remote->notify("after").wait(kMaxWait), TransferStatus::done);
}

TEST(Fork, AChildHoldsNothingOfAStreamAndTheParentGoesOn) {
  const Peer peer;
  const std::uint16_t port = Peer().port();
  const Scratch scratch;
  const std::ptrdiff_t before = count_unnamed_files();
  std::optional<Stream> stream(burst_config(as_udp_server("127.0.0.1", port)));
  std::optional<Recorder> recorder(scratch.path("out.pcap"));
  RxQueue& queue = stream->rx("port");

  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_LE(count_unnamed_files(), before);
    EXPECT_FALSE(queue.next(1h));
    EXPECT_TRUE(queue.ended());
    EXPECT_THAT(stream->error().value().what(), HasSubstr("before a fork"));
    EXPECT_THAT(error_of([&] { stream->rx("port"); }), HasSubstr("before a fork"));
    EXPECT_THAT(error_of([&] { recorder->close(); }), HasSubstr("before a fork"));
    stream->stop();
    stream.reset();
    recorder.reset();
  }));

  peer.send(port, {7});
  EXPECT_THAT(payloads_of(hear(queue, 1)), ElementsAre(Bytes{7}));
}

}  // namespace
}  // namespace gpuwire::test
