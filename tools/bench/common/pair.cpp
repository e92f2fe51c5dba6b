#include "bench/common/pair.h"

#include <fmt/core.h>

#include <fstream>
#include <thread>

#include "base/diagnostics.h"
#include "measure/interrupt.h"
#include "measure/table.h"
#include "net/socket_address.h"
#include "peer/wire.h"

namespace gpuwire::detail {
namespace {

RendezvousOptions rendezvous_for(const PairOptions& options, const Record& settings,
                                 Report& report) {
  RendezvousOptions meeting{
      .listen = options.rank == 0,
      .address = options.master_ip,
      .port = options.port,
      .local_address = options.self_ip,
      .connect_timeout = from_seconds(options.connect_timeout),
      .peer_timeout = from_seconds(options.peer_timeout),
      .settings = {{"the command", report.command}},
      .secret = "benchmark",  // No secret at all: a benchmark exposes only scratch memory.
      .on_listening = options.on_listening,
      .cancelled = [gone = options.is_peer_gone] { return interrupted() || (gone && gone()); }};
  for (const auto& [key, cell] : settings) {
    std::string flag = "--" + key;
    std::replace(flag.begin(), flag.end(), '_', '-');
    meeting.settings[flag] = csv_cell(cell);
  }
  report.settings.insert(report.settings.end(), settings.begin(), settings.end());
  if (!meeting.on_listening) {
    meeting.on_listening = [&](std::uint16_t port) {
      report.info(fmt::format("waiting for the peer at {} port {}", options.master_ip, port));
    };
  }
  return meeting;
}

}  // namespace

void PairOptions::complete(Report& report) {
  if (const auto launch = rank ? std::nullopt : find_launch()) {
    if (launch->size != 2) {
      throw Error(Layer::config, fmt::format("{} started {} ranks", launch->launcher, launch->size),
                  "Start two.");
    }
    rank = launch->rank;
    report.settings.emplace_back("launcher", launch->launcher);
    if (master_ip.empty()) master_ip = launch->master_address;
    if (master_ip.empty()) {
      throw Error(Layer::config, launch->launcher + " does not say where rank 0 is",
                  "Give its address with --master-ip.");
    }
  }
  if (!rank) {
    throw Error(Layer::config, "this process has no rank",
                "Give --rank 0 here and --rank 1 to its peer, or --local, or use mpirun, srun or "
                "torchrun.");
  }
  if (master_ip.empty()) master_ip = rank == 0 && !self_ip.empty() ? self_ip : "127.0.0.1";
}

Pair::Pair(const PairOptions& options, const Record& settings, Report& report)
    : report_(report), rank_(*options.rank), link_(rendezvous_for(options, settings, report)) {
  report.settings.emplace_back("rank", std::int64_t{rank_});
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  const Message theirs = exchange(pack(boot));
  one_host_ = !boot.empty() && MessageReader(theirs).text() == boot;
}

void Pair::share_environment() {
  const Message theirs = exchange(pack(report_.environment_json()));
  report_.peer_environment = MessageReader(theirs).text();
}

void Pair::explain(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& exception) {
    if (std::exchange(explained_, true)) throw;
    // A lost connection may be the effect of a failure whose report is still on its way.
    if (as_error(exception).layer() == Layer::connection) std::this_thread::sleep_for(50ms);
    if (!interrupted()) link_.check();
    link_.abort(as_error(exception));
    throw;
  }
}

void Pair::run(const std::function<void()>& body) {
  try {
    explain(body);
  } catch (const std::exception&) {
    if (!interrupted()) throw;
    report_.warn("interrupted; the table is incomplete");
  }
}

bool try_to_take_first_rank(const std::string& address, std::uint16_t port) {
  // Ranks meet by TCP, so the UDP port of the same number can serve as a lock.
  static FileDescriptor lock;
  const SocketAddress local = SocketAddress::resolve({"tcp", address, port}, AF_UNSPEC);
  lock = FileDescriptor(socket(local.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return lock && bind(lock.get(), &local.any, local.length()) == 0;
}

void stop_if_interrupted() {
  if (interrupted()) throw Error(Layer::connection, "interrupted", "Start both sides again.");
}

}  // namespace gpuwire::detail
