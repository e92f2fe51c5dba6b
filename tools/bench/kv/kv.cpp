// `bench kv`: random blocks of every layer of a paged KV cache, from one rank to the other.

#include "bench/kv/kv.h"

#include <fmt/format.h>

#include <cstring>
#include <numeric>

#include "bench/common/baselines.h"
#include "bench/common/path.h"
#include "gpuwire/remote_engine.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "memory/gpu.h"
#include "peer/wire.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {
namespace {

using Ids = std::vector<std::uint64_t>;

class KvBench {
 public:
  KvBench(const KvOptions& options, Pair& pair, bool on_gpu, Report& report)
      : options_(options),
        pair_(pair),
        report_(report),
        leads_(pair.rank() == 0),
        is_write_(options.xfer.op_type == "write"),
        gpu_(on_gpu ? std::optional(report.gpu) : std::nullopt),
        pool_(2 * std::ranges::max(options.blocks)),
        sweep_(report,
               {{"request_bytes", "Request(B)"},
                {"pieces", "Pieces"},
                {"iters", "Iters"},
                {"post_us", "Post(us)", 1},
                {"p50_us", "P50(us)", 1, 9},
                {"p99_us", "P99(us)", 1, 9},
                {"bw_gb_per_s", "BW(GB/s)", 2},
                {"limit_gb_per_s", "Limit(GB/s)", 2},
                {"ratio", "Ratio", 2}},
               options.xfer, leads_),
        engine_({.address = pair.address(),
                 .transport = options.xfer.backend,
                 .channels = options.xfer.channels,
                 .workers = options.workers,
                 .peer_timeout = from_seconds(options.xfer.pair.peer_timeout),
                 .request_timeout = from_seconds(options.xfer.request_timeout),
                 .rdma = options.xfer.rdma,
                 .encryption = parse_encryption(options.xfer.encryption)}) {}

  void run() {
    const GpuScope scope(gpu_);  // Posts with a CUDA context, as the baseline copy does.
    sweep_.run([&] {
      pair_.explain([&] {
        set_up();
        for (const std::uint64_t blocks : options_.blocks) measure(blocks);
      });
    });
  }

 private:
  /// A layer has a pool of K blocks, then one of V blocks.
  std::uint64_t layer_bytes() const { return 2 * pool_ * options_.block_bytes; }

  void set_up() {
    const Placement placement{.kind = gpu_ ? MemoryKind::device : MemoryKind::host,
                              .affinity = gpu_.value_or(0),
                              .name = "a layer",
                              .advice = "Lower --layers, --block or --blocks."};
    while (layers_.size() < options_.layers) {
      layers_.push_back(
          options_.uses_allocate && !gpu_
              ? engine_.allocate(layer_bytes())
              : engine_.register_memory(memory_.emplace_back(layer_bytes(), placement).data(),
                                        layer_bytes()));
    }
    const Message descriptor = pair_.exchange(engine_.descriptor());
    Message chosen;
    if (leads_) {
      remote_ = engine_.connect(descriptor);
      std::vector<Blocks> own;
      std::vector<Blocks> theirs;
      own.reserve(layers_.size());
      for (const Registration& layer : layers_)
        own.push_back({layer.id(), 0, options_.block_bytes, 2 * pool_});
      for (const RemoteRegistration& layer : remote_->registrations())
        theirs.push_back({layer.id, 0, options_.block_bytes, 2 * pool_});
      lists_ = {BlockList(own), BlockList(theirs)};
      const BlockRequest first = post({Ids{0}, Ids{0}});
      finish(first);
      chosen = pack(first.transport(), first.reason());
    }
    const Message told = pair_.exchange(chosen);
    MessageReader fields(leads_ ? chosen : told);
    transport_ = fields.text();
    const std::string reason(fields.text());
    report_.settings.emplace_back("transport_reason", reason);
    report_.info(fmt::format("{}s {} memory by {}: {}", options_.xfer.op_type, gpu_ ? "gpu" : "cpu",
                             transport_, reason));
    describe_path(pair_, transport_, options_.xfer.rdma, gpu_, report_);
    const bool both = pair_.is_one_host() && !is_local_copy(transport_);
    if (leads_ && !gpu_) check_cores(report_, std::size_t{both ? 2U : 1U} * options_.workers);
  }

  /// The blocks of the initiator and of the target. Both ranks draw the same.
  std::array<Ids, 2> draw(std::uint64_t blocks, std::uint64_t seed) const {
    std::array<Ids, 2> drawn;
    Random random(seed);
    for (Ids& ids : drawn) {
      ids.resize(pool_);
      std::iota(ids.begin(), ids.end(), 0);
      for (std::uint64_t i = 0; i < blocks; ++i)
        std::swap(ids[i], ids[i + random.next() % (pool_ - i)]);
      ids.resize(blocks);
    }
    return drawn;
  }

  BlockRequest post(const std::array<Ids, 2>& ids) {
    for (std::size_t side = 0; side < ids.size(); ++side) {
      indices_[side].resize(2 * options_.layers * ids[side].size());
      auto next = indices_[side].begin();
      for (std::uint64_t half = 0; half < 2 * options_.layers; ++half) {
        const auto index_of = [first = half * pool_](std::uint64_t id) { return first + id; };
        next = std::ranges::transform(ids[side], next, index_of).out;
      }
    }
    const BlockSelection own{lists_[0], indices_[0]};
    const BlockSelection theirs{lists_[1], indices_[1]};
    const BlockRequestOptions ready{.data_ready = true};
    return is_write_ ? remote_->write(own, theirs, ready) : remote_->read(own, theirs, ready);
  }

  static void finish(const BlockRequest& request) {
    const TransferStatus status = request.wait();
    if (status == TransferStatus::done) return;
    throw Error(status == TransferStatus::failed ? Layer::system : Layer::connection,
                fmt::format("a transfer failed: {}. {}", to_string(status), request.reason()),
                "Look at the peer's output. For a slow path, raise --request-timeout.");
  }

  /// Both ranks call it. It overwrites the layers.
  std::optional<double> measure_limit(std::uint64_t bytes) {
    const XferOptions& xfer = options_.xfer;
    const bool sends = leads_ == is_write_;
    if (transport_ == "rdma") return verbs_rate(pair_, xfer.rdma, leads_, sends, xfer.channels);
    const bool copies = leads_ && is_local_copy(transport_);
    if (!copies && transport_ != "tcp") return std::nullopt;
    const Placement placement{.kind = copies && gpu_ ? MemoryKind::device : MemoryKind::host,
                              .affinity = copies ? gpu_.value_or(0) : 0,
                              .name = "the baseline",
                              .advice = "Lower --layers, --block or --blocks."};
    const Buffer stand_in(copies ? 2 * bytes : gpu_ ? bytes : 1, placement);
    if (copies)
      return copy_rate(stand_in.data(), stand_in.data() + bytes, {bytes, bytes, 1}, gpu_,
                       xfer.iters);
    std::vector<std::span<std::byte>> memory;
    memory.reserve(layers_.size());
    for (const Registration& layer : layers_) memory.emplace_back(layer.data(), layer.size());
    if (gpu_) memory = {stand_in.as<std::byte>()};
    return tcp_rate(pair_, sends, xfer.channels, options_.workers, memory);
  }

  /// Makes one request between fresh patterns, and compares every byte of the destination.
  void check_data(std::uint64_t blocks) {
    const auto key = [&](bool of_leader, std::size_t layer) {
      return blocks << 32 | layer << 1 | (of_leader ? 1 : 0);
    };
    for (std::size_t i = 0; i < layers_.size(); ++i)
      fill_pattern(layers_[i], report_.gpu, layer_bytes(), key(leads_, i));
    const std::array<Ids, 2> ids = draw(blocks, 0);
    pair_.barrier();
    if (leads_) finish(post(ids));
    pair_.barrier();
    if (leads_ != is_write_) {
      const Registration source = engine_.allocate(layer_bytes());
      const Registration expected = engine_.allocate(layer_bytes());
      const Buffer found(layer_bytes(), {.name = "the data check"});
      const std::uint64_t bytes = options_.block_bytes;
      for (std::size_t i = 0; i < layers_.size(); ++i) {
        fill_pattern(source, 0, layer_bytes(), key(!leads_, i));
        fill_pattern(expected, 0, layer_bytes(), key(leads_, i));
        for (std::uint64_t k = 0; k < 2 * blocks; ++k) {
          const auto offset = [&](bool of_leader) {
            return (k / blocks * pool_ + ids[of_leader ? 0 : 1][k % blocks]) * bytes;
          };
          std::memcpy(expected.data() + offset(leads_), source.data() + offset(!leads_), bytes);
        }
        copy_now(found.data(), layers_[i].data(), layer_bytes(), gpu_);
        if (std::memcmp(found.data(), expected.data(), layer_bytes()) == 0) continue;
        throw Error(Layer::measurement, fmt::format("the data check failed in layer {}", i),
                    "Do not trust this path. Try another transport to find where the fault is.");
      }
    }
    pair_.barrier();
  }

  void measure(std::uint64_t blocks) {
    const std::uint64_t pieces = 2 * options_.layers * blocks;
    const std::uint64_t bytes = pieces * options_.block_bytes;
    const std::optional<double> limit = measure_limit(bytes);
    check_data(blocks);
    std::vector<double> posts_us;
    std::vector<double> totals_us;
    const std::uint64_t warmup = options_.xfer.warmup_iters;
    for (std::uint64_t turn = 0; leads_ && turn < warmup + options_.xfer.iters; ++turn) {
      stop_if_interrupted();
      const std::array<Ids, 2> ids = draw(blocks, turn + 1);
      const TimePoint start = Clock::now();
      const BlockRequest request = post(ids);
      const TimePoint posted = Clock::now();
      finish(request);
      if (turn < warmup) continue;
      totals_us.push_back(to_seconds(Clock::now() - start) * 1e6);
      posts_us.push_back(to_seconds(posted - start) * 1e6);
    }
    pair_.barrier();
    if (!leads_) return;

    const double rate = static_cast<double>(bytes) / 1e3 / *percentile(totals_us, 50);
    const Record name{{"request_bytes", bytes}, {"pieces", pieces}};
    Record row = name;
    row.insert(row.end(), {{"iters", std::uint64_t{totals_us.size()}},
                           {"post_us", or_null(percentile(posts_us, 50))},
                           {"p50_us", or_null(percentile(totals_us, 50))},
                           {"p99_us", or_null(percentile(totals_us, 99))},
                           {"bw_gb_per_s", rate},
                           {"limit_gb_per_s", or_null(limit)},
                           {"ratio", limit ? Cell(rate / *limit) : Cell()},
                           {"validated", true}});
    Record details = describe_latency(totals_us);
    details.push_back(describe_rate(rate, totals_us));
    sweep_.add(row, details);
    check_samples(report_, fmt::format("{} B", bytes), totals_us);
    sweep_.samples.add_series(name, "request_us", std::span<const double>(totals_us));
  }

  const KvOptions& options_;
  Pair& pair_;
  Report& report_;
  const bool leads_;
  const bool is_write_;
  const std::optional<int> gpu_;
  const std::uint64_t pool_;  ///< Blocks that a request chooses from.
  Sweep sweep_;
  TransferEngine engine_;
  std::vector<Buffer> memory_;
  std::vector<Registration> layers_;
  std::optional<RemoteEngine> remote_;
  std::vector<BlockList> lists_;  ///< The initiator's, then the target's.
  std::array<Ids, 2> indices_;
  std::string transport_;
};

}  // namespace

void bench_kv(const KvOptions& options, Report& report) {
  const XferOptions& xfer = options.xfer;
  require_range("--layers times twice --blocks",
                2 * options.layers * std::ranges::max(options.blocks), 1, Session::kMostPieces);
  Record settings{{"backend", xfer.backend},
                  {"op_type", xfer.op_type},
                  {"mem_type", xfer.mem_type},
                  {"layers", options.layers},
                  {"block_bytes", options.block_bytes},
                  {"blocks", fmt::format("{}", fmt::join(options.blocks, ","))},
                  {"allocate", options.uses_allocate},
                  {"iters", std::uint64_t{xfer.iters}},
                  {"channels", std::uint64_t{xfer.channels}}};
  if (xfer.encryption != "auto") settings.emplace_back("encryption", xfer.encryption);
  run_ranks(xfer, settings, report, [&](Pair& pair, bool on_gpu) {
    report.settings.emplace_back("workers", std::uint64_t{options.workers});
    KvBench(options, pair, on_gpu, report).run();
  });
}

}  // namespace gpuwire::detail
