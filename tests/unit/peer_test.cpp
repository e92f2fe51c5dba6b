#include <filesystem>
#include <future>

#include "peer/secret.h"
#include "peer/wire.h"
#include "support/frames.h"
#include "support/sockets.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::Handshake;
using detail::pack;

class Meeting : public testing::Test {
 protected:
  std::future<Rendezvous> start(bool listen, RendezvousOptions options = {}) {
    options.listen = listen;
    options.port = port_;
    auto listening = std::make_shared<std::promise<void>>();
    options.on_listening = [listening](std::uint16_t) { listening->set_value(); };
    auto side = std::async(std::launch::async, [options] { return Rendezvous(options); });
    if (listen) listening->get_future().wait_for(kMaxWait);
    return side;
  }

  const std::uint16_t port_ = free_tcp_port();
};

TEST_F(Meeting, WorksWhicheverSideIsFirst) {
  for (const bool listener_first : {true, false}) {
    auto early = start(listener_first);
    EXPECT_EQ(early.wait_for(50ms), std::future_status::timeout);
    Rendezvous a = start(!listener_first).get();
    Rendezvous b = early.get();
    b.send(pack(2));
    EXPECT_EQ(a.exchange(pack(1), kMaxWait), pack(2));
    auto waiting = std::async(std::launch::async, [&] { a.barrier(kMaxWait); });
    EXPECT_EQ(waiting.wait_for(20ms), std::future_status::timeout);
    b.barrier(kMaxWait);
    waiting.get();
    EXPECT_EQ(b.receive(0s), pack(1));
    EXPECT_THAT(error_of([&] { b.receive(10ms); }), HasSubstr("connection: waited 0.01 s"));
  }
}

TEST_F(Meeting, GivesUpAtTheDeadlineOrWhenCancelled) {
  for (const bool listen : {true, false}) {
    EXPECT_THAT(error_of([&] { start(listen, {.connect_timeout = 100ms}).get(); }),
                AllOf(HasSubstr("connection: "), HasSubstr(std::to_string(port_))));
    EXPECT_THAT(error_of([&] { start(listen, {.cancelled = [] { return true; }}).get(); }),
                HasSubstr("interrupted"));
  }
}

TEST_F(Meeting, NamesEverySettingThatDiffersOnBothSides) {
  auto a = start(true, {.settings = {{"size", "8"}, {"same", "x"}, {"extra", "1"}}});
  auto b = start(false, {.settings = {{"size", "16"}, {"same", "x"}}});
  EXPECT_THAT(error_of([&] { a.get(); }),
              HasSubstr("extra is 1 here and not set there; size is 8 here and 16 there "));
  EXPECT_THAT(error_of([&] { b.get(); }),
              AllOf(HasSubstr("size is 16 here and 8 there"), Not(HasSubstr("same is"))));
}

TEST_F(Meeting, RefusesAnotherProtocolAndTellsThatPeer) {
  auto listener = start(true);
  const Stray newer(port_);
  newer.say(pack(Handshake{.protocol = 99}));
  EXPECT_EQ(detail::MessageReader(newer.hear(sizeof(Handshake))).get<Handshake>().protocol,
            Handshake::kProtocol);
  EXPECT_THAT(error_of([&] { listener.get(); }), HasSubstr("version: the peer speaks protocol 99"));
}

TEST_F(Meeting, ListensOnOneAddressAndIgnoresStrays) {
  auto listener = start(true, {.address = "127.0.0.2"});
  EXPECT_FALSE(Stray(port_).connected);
  const Stray silent(port_, "127.0.0.2");
  const Stray rubbish(port_, "127.0.0.2");
  rubbish.say(noise(500, 1));
  const Rendezvous caller =
      start(false, {.address = "127.0.0.2", .local_address = "127.0.0.3"}).get();
  EXPECT_EQ(listener.get().peer_address(), "127.0.0.3");
}

TEST_F(Meeting, RefusesACallerWithAnotherSecretAndStillMeetsTheRightOne) {
  auto listener = start(true, {.secret = "ours"});
  for (const char* secret : {"theirs", ""}) {
    EXPECT_THAT(error_of([&] { start(false, {.secret = secret}).get(); }),
                AllOf(HasSubstr("has another secret"), HasSubstr("GPUWIRE_SECRET")));
  }
  const Rendezvous caller = start(false, {.secret = "ours"}).get();
  EXPECT_EQ(listener.get().peer_address(), "127.0.0.1");
}

TEST_F(Meeting, TellsAStrangerNothingAndSaysThatItRefusedOne) {
  auto listener = start(true, {.connect_timeout = 1s, .settings = {{"size", "8"}}});
  const Stray stranger(port_);
  stranger.say(
      pack(Handshake{.purpose = detail::Purpose::rendezvous, .words = {1, 2, 3, 4, 5, 6}}));
  const auto answer = stranger.hear(4096);
  ASSERT_EQ(answer.size(), sizeof(Handshake));
  EXPECT_FALSE(
      detail::SharedSecret::has_proof(detail::MessageReader(answer).get<Handshake>().words));
  EXPECT_THAT(error_of([&] { listener.get(); }),
              HasSubstr("refused a caller, since it has another secret"));
}

TEST_F(Meeting, KeepsItsDefaultSecretFromOtherUsers) {
  auto listener = start(true);
  const Rendezvous caller = start(false).get();
  listener.get();
  EXPECT_EQ(std::filesystem::status("/tmp/gpuwire-" + std::to_string(geteuid()) + ".secret")
                .permissions(),
            std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
}

TEST_F(Meeting, TellsABusyPeerFromASilentOne) {
  auto listener = start(true, {.peer_timeout = 500ms});
  const Rendezvous busy = start(false).get();
  EXPECT_THAT(error_of([&] { listener.get().barrier(1200ms); }), HasSubstr("waited 1.2 s"));

  listener = start(true, {.peer_timeout = 200ms});
  const Stray frozen(port_);
  frozen.say(pack(proven_handshake(port_), pack(std::uint8_t{1}, pack(0))));
  EXPECT_THAT(error_of([&] { listener.get().barrier(kMaxWait); }), HasSubstr("silent for 0.2 s"));
}

TEST_F(Meeting, DeliversLastWordsBeforeLeaving) {
  auto listener = start(true);
  const std::vector longest(Rendezvous::kLongestMessage, std::byte{7});
  {
    Rendezvous leaver = start(false).get();
    leaver.send(longest);
    leaver.abort(Error(Layer::measurement, "byte 5 is wrong", "Look."));
  }
  Rendezvous stayer = listener.get();
  EXPECT_TRUE(stayer.receive(kMaxWait) == longest);
  EXPECT_EQ(error_of([&] { stayer.barrier(kMaxWait); }),
            "measurement: on the peer: byte 5 is wrong Look.");
}

/// "launcher rank/size master" as found in an environment of only these variables.
std::string launch_in(const std::vector<std::string>& variables) {
  std::vector<char*> entries;
  entries.reserve(variables.size() + 1);
  for (const std::string& variable : variables)
    entries.push_back(const_cast<char*>(variable.c_str()));
  entries.push_back(nullptr);
  char** const own = std::exchange(environ, entries.data());
  std::optional<Launch> launch;
  std::string error = error_of([&] { launch = find_launch(); });
  environ = own;
  if (!launch) return error;
  return launch->launcher + " " + std::to_string(launch->rank) + "/" +
         std::to_string(launch->size) + " " + launch->master_address;
}

TEST(Launch, ComesFromTheInnermostLauncher) {
  const std::vector<std::string> srun{"SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=2", "PMI_SIZE=2",
                                      "SLURM_STEP_NODELIST=gpu[07-09,12]-ib,login1"};
  EXPECT_EQ(launch_in({"SLURM_PROCID=0", "SLURM_NTASKS=2", "RANK=3"}), "no error");
  EXPECT_EQ(launch_in(srun), "slurm 1/2 gpu07-ib");
  EXPECT_EQ(launch_in(srun + std::vector<std::string>{"RANK=5", "WORLD_SIZE=8", "MASTER_ADDR=a"}),
            "torchrun 5/8 a");
  EXPECT_EQ(launch_in({"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=2",
                       "OMPI_COMM_WORLD_LOCAL_SIZE=1"}),
            "mpirun 0/2 ");
  EXPECT_EQ(launch_in({"PMI_RANK=1", "PMI_SIZE=2", "MPI_LOCALRANKID=1", "MPI_LOCALNRANKS=2"}),
            "mpirun 1/2 127.0.0.1");
  EXPECT_THAT(launch_in({"RANK=x", "WORLD_SIZE=2"}), HasSubstr("config: RANK is 'x'"));
}

}  // namespace
}  // namespace gpuwire::test
