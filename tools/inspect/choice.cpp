#include "inspect/choice.h"

#include <fmt/core.h>

#include <numeric>

namespace gpuwire::detail {
namespace {

/// A reading with this share of faults more than the best is as good, since each counts its own
/// way.
constexpr double kEqualFaults = 0.02;
/// A protocol's reading with more than this must be a misreading.
constexpr double kMostFaults = 1;

#define GPUWIRE_LIST_RECOGNISER(name) std::pair(&name##_method, &propose_##name),
constexpr std::array kRecognisers{GPUWIRE_PROTOCOLS(GPUWIRE_LIST_RECOGNISER)};
#undef GPUWIRE_LIST_RECOGNISER

template <class Packet, class Member>
std::vector<const Packet*> in_capture_order(const FlowGroup& group, Member member) {
  std::vector<const Packet*> packets;
  for (const SurveyedFlow* flow : group) {
    for (const Packet& packet : flow->*member) packets.push_back(&packet);
  }
  std::sort(packets.begin(), packets.end(), [](auto* a, auto* b) { return a->number < b->number; });
  return packets;
}

std::uint64_t not_placed(const ReorderCounters& seen) {
  return seen.received - seen.placed - seen.control;
}

/// The packets that a trial did not place, less the capture's own copies.
double unexplained(const Choice& choice) {
  double copies = 0;
  double others = 0;
  for (const SurveyedFlow* flow : choice.group) {
    copies += static_cast<double>(flow->copies);
    others += static_cast<double>(flow->heads.size());
  }
  const ReorderCounters& seen = choice.trial.counters;
  const double repeats = std::min(static_cast<double>(seen.placed) * copies / others,
                                  static_cast<double>(seen.duplicate + seen.late));
  return static_cast<double>(not_placed(seen)) - repeats;
}

class Chooser {
 public:
  Chooser(FlowGroup group, const std::vector<SurveyedFlow>& all)
      : group_(std::move(group)),
        all_(all),
        packets_(in_capture_order<KeptPacket>(group_, &SurveyedFlow::kept)) {
    for (const KeptPacket* packet : packets_) bytes_ += packet->payload().size();
  }

  std::optional<Choice> choose(const std::optional<Analysis>& analysis) {
    KeptPackets whole = packets_;
    std::erase_if(whole, [](const KeptPacket* packet) {
      return packet->is_copy || (packet->view.key.has_ports && !packet->view.whole);
    });
    const bool is_udp = group_.front()->key.has_ports;
    for (const auto& [method, propose] : kRecognisers) {
      if (!is_udp && method().offsets != Method::Offsets::any_layer) continue;
      std::optional<Choice> choice = best_of(propose(whole));
      if (choice && (!is_udp || faults_of(*choice) < kMostFaults)) return choice;
    }
    if (!is_udp) return std::nullopt;
    std::vector<Proposal> proposals = propose_axes(heads_of(group_));
    if (analysis) {
      // A short counter hides outages, so a field that takes longer to wrap goes before it.
      const Proposal counter = propose_counter(*analysis);
      const auto place =
          std::stable_partition(proposals.begin(), proposals.end(), [&](const Proposal& other) {
            return counter.cycle < 65536 && other.cycle > counter.cycle;
          });
      proposals.insert(place, counter);
    }
    return best_of(proposals);
  }

  /// About the share of packets that went wrong.
  double faults_of(const Choice& choice) const {
    const Trial& trial = choice.trial;
    const ReorderCounters& seen = trial.counters;
    const std::uint64_t lesser_faults = trial.gap_count + seen.padded / 4 + 4 * seen.resyncs;
    const auto lesser = static_cast<double>(lesser_faults);
    const double unmatched = 1 - static_cast<double>(trial.matched_bytes) /
                                     static_cast<double>(std::max<std::uint64_t>(bytes_, 1));
    return (2 * unexplained(choice) + lesser) /
               static_cast<double>(seen.placed + not_placed(seen)) +
           unmatched;
  }

 private:
  Choice run_trial_of(const Proposal& proposal) const {
    Choice choice{group_, proposal, config_for(group_, proposal, all_)};
    choice.trial = try_config(choice.config, proposal.view, packets_);
    return choice;
  }

  /// Sources that are far apart, or deep shuffling, need more open batches.
  Choice widen_window(Choice choice) const {
    for (const int batches : {16, 64}) {
      if (choice.trial.counters.late == 0 || unexplained(choice) < 1) break;
      Proposal wider = choice.proposal;
      wider.keys.resize(wider.keys.size() -
                        (wider.keys.back().starts_with("open_batches") ? 1 : 0));
      wider.keys.push_back(fmt::format("open_batches: {}", batches));
      Choice other = run_trial_of(wider);
      if (other.trial.counters.placed > choice.trial.counters.placed) choice = std::move(other);
    }
    return choice;
  }

  /// The first that is as good as any.
  std::optional<Choice> best_of(const std::vector<Proposal>& proposals) const {
    std::optional<Choice> best;
    for (const Proposal& proposal : proposals) {
      if (best && faults_of(*best) <= kEqualFaults) break;
      Choice choice = widen_window(run_trial_of(proposal));
      if (choice.trial.counters.placed != 0 &&
          (!best || faults_of(choice) + kEqualFaults < faults_of(*best)))
        best = std::move(choice);
    }
    return best;
  }

  FlowGroup group_;
  const std::vector<SurveyedFlow>& all_;
  KeptPackets packets_;
  std::uint64_t bytes_ = 0;
};

}  // namespace

Heads heads_of(const FlowGroup& group) {
  return in_capture_order<Head>(group, &SurveyedFlow::heads);
}

bool Choice::is_tried_on_all() const {
  return std::all_of(group.begin(), group.end(),
                     [](const SurveyedFlow* flow) { return flow->kept.size() == flow->packets; });
}

std::vector<std::string> Choice::doubts() const {
  std::vector<std::string> all = proposal.doubts;
  const ReorderCounters& seen = trial.counters;
  if (trial.failure) all.push_back("the config fails on the whole capture: " + *trial.failure);
  const auto placed = static_cast<double>(seen.placed);
  const bool went_wrong = unexplained(*this) > placed / 100 ||
                          static_cast<double>(seen.padded) > placed / 100 ||
                          seen.missing > trial.filled / 4 || seen.resyncs != 0;
  if (went_wrong && !trial.failure) {
    all.push_back(fmt::format(
        "the config placed {} of {} packets, padded {}, left {} slots empty and saw {} restarts. "
        "Either "
        "the stream is damaged, or the config misreads it",
        seen.placed, seen.placed + not_placed(seen), seen.padded, seen.missing, seen.resyncs));
    all.insert(all.end(), trial.warnings.begin(), trial.warnings.end());
  }
  return all;
}

std::optional<Choice> choose_reading(const SurveyedFlow& flow,
                                     const std::optional<Analysis>& analysis,
                                     const std::vector<SurveyedFlow>& all, bool may_join) {
  Chooser alone({&flow}, all);
  std::optional<Choice> choice = alone.choose(analysis);
  FlowGroup group;
  for (const SurveyedFlow& other : all) {
    if (other.key.has_ports && other.destination == flow.destination) group.push_back(&other);
  }
  if (!may_join || group.size() < 2) return choice;
  Chooser together(group, all);
  std::optional<Choice> joined = together.choose(analyse_flow(heads_of(group)));
  const bool is_as_good =
      joined &&
      (!choice || (together.faults_of(*joined) <= alone.faults_of(*choice) + kEqualFaults &&
                   joined->trial.counters.placed > choice->trial.counters.placed));
  return is_as_good ? joined : choice;
}

}  // namespace gpuwire::detail
