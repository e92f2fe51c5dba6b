#include "nixl/counters_file.h"

#include <algorithm>
#include <condition_variable>
#include <fstream>

namespace gpuwire::nixl {
namespace {

/// A name that needs no escaping, in a label or as a file's name.
std::string plain(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  return name;
}

bool try_to_write(const TransferEngine& engine, const std::filesystem::path& path) {
  const std::vector<PeerCounters> peers = engine.peers();
  const std::string draft = path.string() + ".new";
  std::ofstream file(draft);
  for (const auto& [name, counter] :
       {std::pair("requests", &PeerCounters::requests),
        {"failed_requests", &PeerCounters::failed},
        {"written_bytes", &PeerCounters::bytes_written},
        {"read_bytes", &PeerCounters::bytes_read},
        {"sent_notifications", &PeerCounters::notifications_sent},
        {"received_notifications", &PeerCounters::notifications_received}}) {
    file << "# TYPE gpuwire_nixl_" << name << "_total counter\n";
    for (const PeerCounters& peer : peers) {
      file << "gpuwire_nixl_" << name << "_total{agent=\"" << plain(engine.name()) << "\",peer=\""
           << plain(peer.name) << "\"} " << peer.*counter << '\n';
    }
  }
  file.close();
  return file && std::rename(draft.c_str(), path.c_str()) == 0;
}

}  // namespace

std::jthread publish_counters(const TransferEngine& engine, const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / ("gpuwire-" + plain(engine.name()) + ".prom");
  if (!try_to_write(engine, path))
    throw Error(Layer::config, "cannot write " + path.string(),
                "Give `counters` a folder that you can write in.");
  return std::jthread([&engine, path](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (
        !never.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); }))
      try_to_write(engine, path);
    std::remove(path.c_str());
  });
}

}  // namespace gpuwire::nixl
