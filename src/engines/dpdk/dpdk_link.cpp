#include "engines/dpdk/dpdk_link.h"

#include <bit>
#include <cmath>
#include <thread>

#include "engines/common/receive_buffers.h"
#include "engines/dpdk/device.h"
#include "engines/dpdk/dpdk.h"
#include "memory/gpu.h"
#include "memory/supplied_memory.h"

namespace gpuwire::detail {
namespace {

constexpr FilterCapabilities kCapabilities{.tunnels = true, .rss = true};
constexpr std::size_t kSendingBuffers = 2048;
constexpr std::size_t kLoans = 1024;
/// What an mbuf's 16 bits of length leave.
constexpr std::size_t kLongestFrame = 65280;
constexpr Duration kTimeToLink = 5s;
constexpr std::size_t kPage = DpdkPort::kPageBytes;

std::size_t ring_for(std::size_t stride) {
  return std::bit_floor(std::clamp<std::size_t>(kNicRingBytes / stride, 512, 4096));
}

}  // namespace

DpdkLink::DpdkLink(const PortSpec& given, Diagnostics& diagnostics)
    : spec(given), diagnostics_(diagnostics), port_(open_dpdk_port(spec, diagnostics)) {
  const DpdkPort::Capabilities& able = port_->capabilities();
  // With no queue yet, there is room for those that may come.
  const std::size_t longest = std::max(spec.source.longest, spec.longest_sent);
  setup_ = {.longest = std::min(std::max(longest != 0 ? longest + kWrapHeadroom : kJumboBytes,
                                         able.mtu + kFrameOverMtu),
                                kLongestFrame),
            .keeps_mtu = spec.keeps_mtu,
            .isolates = spec.isolates || spec.rx_queues == 0,
            .stamps = spec.stamps && able.stamps,
            .schedules = spec.schedules && able.schedules};
  const std::size_t least =
      able.pairs_queues ? std::max({spec.rx_queues, spec.tx_queues, std::size_t{1}}) : 1;
  while (setup_.rx.size() < std::min(std::max(spec.rx_queues, least), able.rx_queues))
    plan_rx_queue(spec.source);
  std::vector<std::shared_ptr<const void>> rx_memory = mapped_;
  while (setup_.tx.size() < std::min(std::max(spec.tx_queues, least), able.tx_queues))
    plan_tx_queue();
  tx_turns_ = std::vector<std::mutex>(setup_.tx.size());
  is_isolated_ = port_->start(setup_);
  // The first source may lend any queue's buffers.
  for (std::size_t i = 0; i < setup_.rx.size(); ++i) rx_memory.push_back(port_->memory_of(i));
  const auto shared = std::make_shared<decltype(rx_memory)>(std::move(rx_memory));
  for (RxEngine::Traits& traits : rx_traits_) traits.lending.memory = shared;
  if (setup_.stamps || setup_.schedules) find_clock_rate();

  const TimePoint deadline = deadline_after(kTimeToLink);
  while (!port_->has_link() && Clock::now() < deadline) std::this_thread::sleep_for(10ms);
  if (!port_->has_link())
    diagnostics.warn(
        fmt::format("interface '{}': the link of {} is down", spec.name, spec.address));
}

bool DpdkLink::map(std::span<std::byte> memory, std::optional<int> gpu) {
  const GpuScope scope(gpu);
  if (gpu) cuda::ready_for_nic(memory.data());
  return port_->map(memory);
}

DpdkPort::Slots DpdkLink::map_slots(std::size_t count, std::size_t stride,
                                    const Placement& placement) {
  const auto memory =
      std::make_shared<Buffer>(round_up(count * stride, kPage) + kPage, placement, &diagnostics_);
  const std::span<std::byte> pages = whole_pages_in(memory->as<std::byte>(), kPage);
  if (!map(pages, placement.kind == MemoryKind::device ? placement.gpu() : std::nullopt)) return {};
  mapped_.push_back(memory);
  return {pages, stride};
}

void DpdkLink::plan_rx_queue(const Source& source) {
  DpdkPort::Queue& queue = setup_.rx.emplace_back();
  RxEngine::Traits& traits = rx_traits_.emplace_back();
  // The first source serves the queues that have none, so all must be alike.
  const bool scatters = source.scatter && spec.rx_queues == 1 && setup_.rx.size() == 1 &&
                        plan_scatter(*source.scatter, queue, traits);
  if (scatters || !plan_split(source, queue, traits)) plan_whole(source, queue, traits);
  const Lending& first = rx_traits_[0].lending;
  if (traits.lending.split != first.split || traits.lending.pinned_for != first.pinned_for)
    throw Error(Layer::lifecycle, "the NIC cannot map the memory of every queue",
                source.placement.advice);
}

/// Heads go to pinned memory, and bodies to the GPU, if the NIC can reach it.
bool DpdkLink::plan_split(const Source& source, DpdkPort::Queue& queue, RxEngine::Traits& traits) {
  const DpdkPort::Capabilities& able = port_->capabilities();
  const std::uint32_t split = round_up(source.header_bytes, 64U);
  if (source.placement.kind != MemoryKind::device || !able.splits || split >= setup_.longest)
    return false;
  const int gpu = source.placement.affinity;
  const std::size_t stride = round_up<std::size_t>(setup_.longest + DpdkPort::kHeadroom, 64);
  const std::size_t ring = ring_for(stride);
  const ReceiveBuffers plan =
      plan_receive_buffers(source, stride, ring + DpdkPort::kCacheReserve, 2 * kPage);
  const DpdkPort::Slots bodies = map_slots(plan.count, stride, plan.placement);
  const DpdkPort::Slots heads = bodies.stride != 0
                                    ? map_slots(plan.count, DpdkPort::kHeadroom + split,
                                                {MemoryKind::host_pinned, gpu, "DPDK's buffers"})
                                    : DpdkPort::Slots{};
  if (heads.stride == 0) return false;
  queue = {.buffers = plan.count,
           .ring = std::min(ring, std::bit_floor(plan.count - plan.lendable)),
           .heads = heads,
           .bodies = bodies,
           .split = split,
           .room_before_body = able.offsets_bodies ? split : 0,
           .keeps_order = true};
  traits.lends_gpu = gpu;
  traits.lending = {.pinned_for = gpu,
                    .most = static_cast<std::uint32_t>(plan.lendable),
                    .is_for_every_packet = true,
                    .split = split,
                    .has_room_before_body = able.offsets_bodies,
                    .is_supplied = plan.placement.supplied != nullptr};
  return true;
}

/// DPDK's own memory will do, unless a GPU has to read it or the caller has supplied some.
void DpdkLink::plan_whole(const Source& source, DpdkPort::Queue& queue, RxEngine::Traits& traits) {
  const bool passes_buffers = port_->capabilities().passes_buffers;
  const std::size_t stride = std::min<std::size_t>(
      DpdkPort::kHeadroom + round_up<std::size_t>(setup_.longest + 4, 1024), kPage - 64);
  // A queue that scatters has its ring already, and takes two of these for each descriptor.
  const bool scatters = queue.ring != 0;
  if (!scatters) queue.ring = ring_for(stride);
  Source on_host = source;
  if (source.placement.kind == MemoryKind::device)
    on_host.placement = {MemoryKind::host_pinned, source.placement.affinity, "DPDK's buffers"};
  const ReceiveBuffers plan = plan_receive_buffers(
      on_host, stride, queue.ring * (scatters ? 3 : 1) + DpdkPort::kCacheReserve, 2 * kPage);
  queue.buffers = plan.count;
  if (!scatters) queue.ring = std::min(queue.ring, std::bit_floor(plan.count - plan.lendable));
  if (!passes_buffers && (plan.placement.gpu() || plan.placement.supplied))
    queue.heads = map_slots(plan.count, stride, plan.placement);
  queue.keeps_order = queue.heads.stride != 0 && plan.placement.gpu();
  const std::size_t lendable =
      scatters ? std::min(plan.lendable, queue.own_bodies / 2) : plan.lendable;
  traits.lending = {.pinned_for = queue.heads.stride != 0 ? plan.placement.gpu() : std::nullopt,
                    .most = static_cast<std::uint32_t>(lendable),
                    .is_for_every_packet = !passes_buffers,
                    .is_supplied = plan.placement.supplied && queue.heads.stride != 0};
}

/// The lengths of a packet's segments are fixed now, so the size of a slot must be known.
bool DpdkLink::plan_scatter(const ScatterRequest& request, DpdkPort::Queue& queue,
                            RxEngine::Traits& traits) {
  const DpdkPort::Capabilities& able = port_->capabilities();
  if (!able.splits || !able.scatters || able.pairs_queues || request.slot_bytes == 0 ||
      request.slot_bytes > kPage / 2 || request.header_bytes + request.slot_bytes > setup_.longest)
    return false;
  const std::size_t ring = depth_for_scatter(setup_.longest) / 2;
  const std::size_t posted = ring + DpdkPort::kMostAtOnce;
  const Scatter scatter = allocate_batches(request, posted, kPage, diagnostics_);
  const bool is_on_gpu = request.placement.kind == MemoryKind::device;
  if (!scatter.batches ||
      !map(scatter.batches->memory(), is_on_gpu ? request.placement.gpu() : std::nullopt))
    return false;
  mapped_.push_back(scatter.batches);
  Placement spares = request.placement;
  spares.supplied = nullptr;
  const DpdkPort::Slots bodies =
      map_slots(4 * posted, round_up<std::size_t>(request.slot_bytes, 64), spares);
  if (bodies.stride == 0) return false;
  queue = {.ring = ring,
           .bodies = bodies,
           .split = request.header_bytes,
           .batches = scatter.batches->memory(),
           .body_bytes = request.slot_bytes,
           .own_bodies = 4 * posted};
  traits.scatter = scatter;
  return true;
}

void DpdkLink::plan_tx_queue() {
  DpdkPort::Queue& queue =
      setup_.tx.emplace_back(DpdkPort::Queue{.buffers = kSendingBuffers, .ring = 1024});
  if (!spec.sends_from_gpu || !port_->capabilities().splits) return;
  queue.bodies =
      map_slots(queue.buffers, round_up<std::size_t>(DpdkPort::kHeadroom + setup_.longest, 64),
                {MemoryKind::device, *spec.sends_from_gpu, "DPDK's buffers"});
  queue.keeps_order = queue.bodies.stride != 0;
}

/// DPDK does not say how fast the clock runs. One that keeps time in nanoseconds is taken at its
/// word. mlx5 stamps the packets of an isolated port, but cannot read its clock.
void DpdkLink::find_clock_rate() {
  const auto first = port_->read_clock();
  const TimePoint start = Clock::now();
  if (first) std::this_thread::sleep_for(200ms);
  const auto second = port_->read_clock();
  if (first && second && *second > *first) {
    ticks_per_ns_ =
        static_cast<double>(*second - *first) / (to_seconds(Clock::now() - start) * 1e9);
    if (std::abs(ticks_per_ns_ - 1) < 0.02) ticks_per_ns_ = 1;
  } else {
    ticks_per_ns_ = clock_rate_by_verbs(spec.address);
    setup_.schedules = false;
  }
  setup_.stamps &= ticks_per_ns_ != 0;
}

std::unique_ptr<RxEngine> DpdkLink::add_source(const Source& /*source*/) {
  if (sources_ == setup_.rx.size() || (has_started_ && sources_ != 0)) return nullptr;
  const std::size_t queue = sources_++;
  RxEngine::Traits traits = rx_traits_[queue];
  traits.time_source = setup_.stamps ? TimeSource::nic : TimeSource::worker;
  return make_dpdk_receiver(*this, queue, traits);
}

/// A driver never says for sure that it has finished with memory, so that stays mapped until the
/// port closes. The queues that come and go while it runs have their packets copied instead.
std::span<DpdkLoan> DpdkLink::map_sink(const Sink& sink) {
  if (has_started_ || sink.direct || sink.memory.empty()) return {};
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(sink.memory.data()) % page;
  if (!map({sink.memory.data() - lead, round_up(lead + sink.memory.size(), page)}, sink.gpu))
    return {};
  mapped_.push_back(sink.memory_owner);
  return loans_.emplace_back(kLoans);
}

std::unique_ptr<TxEngine> DpdkLink::add_sink(const Sink& sink) {
  const std::size_t queue = sinks_++ % setup_.tx.size();
  SendMemory memory;
  if (setup_.tx[queue].bodies.stride != 0 && sink.gpu == spec.sends_from_gpu) memory.gpu = sink.gpu;
  if (memory.gpu == sink.gpu) memory.loans = map_sink(sink);
  return make_dpdk_sender(*this, queue, memory, tx_turns_[queue]);
}

bool DpdkLink::can_steer(const FlowTable& flows) const {
  if (flows.rules().empty() || !is_exact(flows, kCapabilities)) return false;
  Steering trial;
  for (const FlowTable::Rule& rule : flows.rules()) {
    for (const int queue : rule.queues)
      trial.source_of.try_emplace(queue, trial.source_of.size() % setup_.rx.size());
  }
  const Filter filter = make_filter(flows, trial, kCapabilities);
  return std::all_of(filter.begin(), filter.end(), [&](const auto& entry) {
    return port_->takes_rule(entry.first, entry.second);
  });
}

void DpdkLink::steer(const FlowTable& flows, const Steering& steering) {
  has_started_ = true;
  // Without rules everything comes to the first source, unless the port is isolated.
  if (sources_ == 0 || (sources_ == 1 && !is_isolated_)) return;
  Filter filter = make_filter(flows, steering, kCapabilities);
  const auto add = [&](const FlowPattern& pattern, const std::vector<std::uint32_t>& queues) {
    // Not every driver can mark.
    const auto marked =
        wants_marks(flows) ? port_->add_rule(pattern, queues, next_mark(last_mark_)) : nullptr;
    return marked ? marked : port_->add_rule(pattern, queues, 0);
  };
  const auto is_refused = [](const auto& rule) { return rule.second == nullptr; };
  // The rule for the rest stays through the change, in case it is still needed.
  const auto rest = rules_.contains({}) ? rules_.at({}) : nullptr;
  update_rules(rules_, filter, add);
  if (std::none_of(rules_.begin(), rules_.end(), is_refused)) return;
  if (is_isolated_ && !rules_[{}]) rules_[{}] = rest ? rest : add({}, {0});
  if (is_isolated_ && !rules_[{}]) {
    throw Error(Layer::device, fmt::format("{} refused the flows' rules", spec.address),
                "Set flow_isolation to false.");
  }
  diagnostics_.warn(fmt::format(
      "interface '{}': {} refused a rule, so the first queue's worker gets {}", spec.name,
      spec.address, is_isolated_ ? "all traffic that no other takes" : "those packets"));
}

std::unique_ptr<NetworkLink> make_dpdk_link(const PortSpec& spec, Diagnostics& diagnostics) {
  return std::make_unique<DpdkLink>(spec, diagnostics);
}

}  // namespace gpuwire::detail
