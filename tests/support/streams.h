#pragma once

#include <string>
#include <vector>

#include "gpuwire/gpuwire.h"
#include "support/reference.h"

namespace gpuwire::test {

/// Software loopback "port", with flow 1 for port 2000 into stage "samples", which takes counted()
/// payloads four to a batch.
extern const std::string kLoopbackYaml;

/// kLoopbackYaml with overrides.
Config loopback_config(const std::vector<std::string>& overrides = {});
/// The same without the stage, so that packets arrive in bursts.
Config burst_config(std::vector<std::string> overrides = {});
/// Overrides that make "port" a UDP server.
std::vector<std::string> as_udp_server(const std::string& host, std::uint16_t port);

/// Copies between any two kinds of memory, and waits.
void copy_memory(void* to, const void* from, std::size_t bytes, MemoryKind kind);
/// Sends through a queue and waits until the packets have left.
void send(TxQueue& queue, const std::vector<Bytes>& packets);

struct Heard {
  Bytes packet;  ///< Its segments, joined.
  Bytes payload;
  std::optional<std::uint32_t> flow_id;
  Timestamp timestamp;
  std::uint32_t connection = 0;
};
/// Takes bursts until it has `count` packets or the queue ends.
std::vector<Heard> hear(RxQueue& queue, std::size_t count = SIZE_MAX);
std::vector<Bytes> payloads_of(const std::vector<Heard>& packets);
std::vector<Bytes> packets_of(const std::vector<Heard>& packets);
/// What was handed on, plus what was dropped for any reason.
std::uint64_t accounted_for(const RxQueue& queue);
/// Takes batches until it has `count` that are not empty, or the stage ends.
std::vector<Delivered> collect(Reorder& stage, std::size_t count = SIZE_MAX);
struct Expected {
  std::vector<Delivered> batches;
  ReorderCounters counters;
};
/// What stage "samples" must make of counted() payloads, none of which is late. A counter that is a
/// million ahead of the first is a stray.
Expected expected_for(const std::vector<std::uint32_t>& counters, std::size_t samples = 8,
                      const std::optional<DataTypes>& types = std::nullopt, std::int64_t slots = 4);

/// Changes that lead the one flow to that many queues, which have the keys `more` too.
std::vector<std::string> with_queues(std::size_t count, const std::string& more = "");

}  // namespace gpuwire::test
