#pragma once

// The suite that every transport passes. A test program gives it paths to run on.

#include <csignal>
#include <functional>

#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {

struct TransportPath {
  const char* name;
  const char* transport;
  Memory local;
  Memory remote;
  unsigned workers = 1;
  RdmaOptions rdma{};
  bool stages_remote = false;
  Encryption encryption = Encryption::automatic;
};

class Transport : public testing::TestWithParam<TransportPath> {
 protected:
  using Status = TransferStatus;
  static constexpr std::size_t kMargin = View::kMargin;

  void SetUp() override {
    const TransportPath& path = GetParam();
    if (uses_gpu()) SKIP_WITHOUT_GPU();
    options_ = {.transport = path.transport,
                .workers = path.workers,
                .chunk_bytes = 4096,
                .rdma = path.rdma,
                .encryption = path.encryption};
    if (options_.transport == "rdma") SKIP_OUTSIDE_VM();
    if (path.rdma.send_depth != 0) options_.spin = 0s;  // It then sleeps for every completion.
    if (options_.transport != "ucx") return;
    TransferEngine engine(options_);
    const View view(engine, path.local, 1);
    const std::string error =
        error_of([&] { engine.session(*view.registration, view.registration->descriptor()); });
    if (error.starts_with("build")) GTEST_SKIP() << error;
  }

  static bool uses_gpu() { return is_on_gpu(GetParam().local) || is_on_gpu(GetParam().remote); }

  TransferOptions target_options() const {
    TransferOptions options = options_;
    options.rdma.stage_gpu_memory = GetParam().stages_remote;
    return options;
  }

  void open(std::size_t bytes, Memory local = GetParam().local, Memory remote = GetParam().remote) {
    size_ = bytes;
    target_.emplace(remote, bytes, target_options());
    engine_.emplace(options_);
    view_.emplace(*engine_, local, bytes);
    session_ = engine_->session(*view_->registration, target_->descriptor);
    ASSERT_EQ(session_->transport(), GetParam().transport);
  }

  /// Opens both sides and fills them, margins too, with different noise.
  void open_filled(std::size_t bytes) {
    open(bytes);
    view_->put(0, here_ = noise(bytes + 2 * kMargin, 1));
    target_->put(0, there_ = noise(bytes + 2 * kMargin, 2));
  }

  /// Does to the expected contents what the pieces should do to the real ones.
  void expect(bool is_write, std::span<const Piece> pieces) {
    for (const Piece& piece : pieces) {
      std::uint8_t* const here = &here_[kMargin + piece.local_offset];
      std::uint8_t* const there = &there_[kMargin + piece.remote_offset];
      std::copy_n(is_write ? here : there, piece.bytes, is_write ? there : here);
    }
  }

  void check_both_sides() {
    EXPECT_TRUE(view_->get(0, here_.size()) == here_) << "the initiator's memory";
    EXPECT_TRUE(target_->get(0, there_.size()) == there_) << "the target's memory";
  }

  void move_and_check(bool is_write, const std::vector<Piece>& pieces) {
    Request request = session_->request(std::max<std::size_t>(pieces.size(), 1));
    is_write ? request.write(pieces) : request.read(pieces);
    ASSERT_EQ(request.wait(kMaxWait), Status::done);
    expect(is_write, pieces);
    check_both_sides();
  }

  /// Keeps several requests in flight until one fails, and returns how they all ended.
  std::vector<Status> write_until_failure(const std::function<void()>& once_running) {
    std::vector<Request> requests;
    while (requests.size() < 4) requests.push_back(session_->request());
    const auto give_up = std::chrono::steady_clock::now() + kMaxWait;
    for (std::size_t turn = 0; std::chrono::steady_clock::now() < give_up; ++turn) {
      Request& request = requests[turn % requests.size()];
      if (request.wait(kMaxWait) != Status::done) break;
      request.write({0, 0, size_});
      if (turn == 2 * requests.size()) once_running();
    }
    std::vector<Status> endings;
    endings.reserve(requests.size());
    for (Request& request : requests) endings.push_back(request.wait(kMaxWait));
    return endings;
  }

  void expect_to_outlive_peer(int signal) {
    options_.peer_timeout = 2s;
    open_filled(1 << 20);
    Target other(GetParam().remote, size_, target_options());
    Request to_other = engine_->session(*view_->registration, other.descriptor).request();

    const auto endings = write_until_failure([&] { target_->signal(signal); });
    EXPECT_THAT(endings, Contains(Status::peer_lost));
    EXPECT_THAT(endings, testing::Each(testing::AnyOf(Status::peer_lost, Status::done)));
    EXPECT_EQ(session_->request().write({0, 0, 1}), Status::peer_lost);
    to_other.write({0, 0, 100});
    ASSERT_EQ(to_other.wait(kMaxWait), Status::done);
    EXPECT_EQ(other.get(kMargin, 100), view_->get(kMargin, 100));

    if (signal == SIGSTOP) {
      target_->signal(SIGCONT);
    } else {
      EXPECT_THAT(error_of([&] { engine_->session(*view_->registration, target_->descriptor); }),
                  HasSubstr("connection: cannot reach"));
      target_.emplace(GetParam().remote, size_, target_options());
    }
    session_ = engine_->session(*view_->registration, target_->descriptor);
    target_->put(0, there_);
    move_and_check(true, {{0, 0, size_}});
  }

  TransferOptions options_;
  std::size_t size_ = 0;
  Bytes here_;
  Bytes there_;
  std::optional<Target> target_;
  std::optional<TransferEngine> engine_;
  std::optional<View> view_;
  std::optional<Session> session_;
};

}  // namespace gpuwire::test
