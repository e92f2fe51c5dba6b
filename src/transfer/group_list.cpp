#include "transfer/group_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/host_device.h"
#include "transfer/index_scan.h"

namespace gpuwire::detail {
namespace {

/// Fewer blocks than this are no group of their own.
constexpr std::uint64_t kLeastGroup = 16;

[[noreturn, gnu::cold]] void refuse_range(const char* side, std::uint64_t offset,
                                          std::uint64_t bytes, std::uint64_t size) {
  throw Refusal(TransferStatus::out_of_range,
                fmt::format("{} bytes at offset {} lie outside a {} registration of {} bytes",
                            bytes, offset, side, size));
}

[[noreturn, gnu::cold]] void refuse_pair(const char* what, std::uint64_t local,
                                         std::uint64_t remote) {
  throw Refusal(TransferStatus::invalid,
                fmt::format("the local and remote {} differ: {} and {}", what, local, remote));
}

inline void require_inside(const RegistrationPair& pair, const Piece& piece) {
  if (!fits(piece.local_offset, piece.bytes, pair.local.size))
    refuse_range("local", piece.local_offset, piece.bytes, pair.local.size);
  if (!fits(piece.remote_offset, piece.bytes, pair.remote.size))
    refuse_range("remote", piece.remote_offset, piece.bytes, pair.remote.size);
}

std::uint64_t add_or_saturate(std::uint64_t a, std::uint64_t b) {
  return a + std::min(b, UINT64_MAX - a);
}

inline void require_few(std::uint64_t pieces) {
  if (pieces <= Session::kMostPieces) return;
  throw Refusal(TransferStatus::invalid,
                fmt::format("a request has up to {} blocks", Session::kMostPieces));
}

[[noreturn, gnu::cold]] void refuse_size() {
  throw Refusal(TransferStatus::out_of_range,
                "a request has too many bytes, or a selection more than 2^31 - 1 pieces");
}

/// One run of a BlockList, with the index of its first block.
struct NumberedRun : Blocks {
  Group::Side side(const std::uint64_t* indices) const {
    return {.offset = offset - start * stride, .indices = indices, .strides = {stride}};
  }
  /// A BlockList has checked that this does not overflow.
  std::uint64_t last_offset() const { return offset + (count - 1) * stride; }

  std::uint64_t start;
};

NumberedRun find_run(std::span<const Blocks> runs, std::span<const std::uint64_t> starts,
                     std::uint64_t index) {
  if (index >= starts.back()) {
    throw Refusal(TransferStatus::out_of_range,
                  fmt::format("there is no block {} in a list of {}", index, starts.back()));
  }
  const auto number = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
  return {runs[number], starts[number]};
}

std::string describe(const Selection& selection) {
  return fmt::format("({}) of {}", fmt::join(selection.shape(), ", "),
                     to_string(selection.dtype()));
}

/// An axis of two selections.
struct SharedAxis {
  bool is_plain() const { return !indices[0] && !indices[1]; }
  /// Whether, on both sides, one step passes just that many steps of that size.
  bool spans(std::uint64_t count, const std::array<std::uint64_t, 2>& steps) const {
    return is_plain() && strides[0] == count * steps[0] && strides[1] == count * steps[1];
  }

  std::uint64_t length;
  std::array<std::uint64_t, 2> strides;
  std::array<IndexPointer, 2> indices;
};

/// Gives the group as few axes and as long pieces as it can have. Its pieces begin as elements.
void set_axes(Group& group, std::span<SharedAxis> axes) {
  // Pieces land in any order, so the remote memory's own is as good as any.
  std::ranges::sort(axes, std::greater(), [](const SharedAxis& axis) {
    return std::abs(static_cast<std::int64_t>(axis.strides[1]));
  });
  std::size_t rank = 0;
  for (const SharedAxis axis : axes) {
    const bool joins =
        rank != 0 && axis.is_plain() && axes[rank - 1].spans(axis.length, axis.strides);
    std::uint64_t length = axis.length;
    if (joins && __builtin_mul_overflow(length, axes[--rank].length, &length)) refuse_size();
    axes[rank++] = {length, axis.strides, axis.indices};
  }
  if (rank != 0 && axes[rank - 1].spans(1, {group.piece_bytes, group.piece_bytes}))
    group.piece_bytes *= axes[--rank].length;
  group.rank = std::max<std::uint32_t>(rank, 1);
  group.lengths[0] = 1;
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    if (axes[axis].length > Group::kMostPieces) refuse_size();
    group.lengths[axis] = static_cast<std::uint32_t>(axes[axis].length);
    for (std::size_t which = 0; Group::Side * side : {&group.local, &group.remote}) {
      side->strides[axis] = axes[axis].strides[which];
      if (const IndexPointer indices = axes[axis].indices[which++]) {
        side->indices = indices;
        side->indexed_axis = axis;
      }
    }
  }
}

}  // namespace

GroupList::GroupList(Registrations& registrations) : registrations_(registrations) {
  groups_.reserve(1);
  with_pieces_.reserve(1);
}

void GroupList::clear() {
  for (RegistrationPair* pair : with_pieces_) {
    for (auto* list : {&pair->local_offsets, &pair->remote_offsets, &pair->sizes}) list->clear();
  }
  with_pieces_.clear();
  groups_.clear();
  last_pair_ = nullptr;
  bytes_ = 0;
}

RegistrationPair& GroupList::find_whole_pair(std::uint64_t local, std::uint64_t remote) {
  if (last_pair_ == nullptr || last_pair_->local.id != local || last_pair_->remote.id != remote)
    last_pair_ = &registrations_.find_pair(local, remote);
  if (!last_pair_->has_gaps) return *last_pair_;
  throw Refusal(TransferStatus::invalid,
                "a registration is a view with gaps, so only a selection can name its elements");
}

inline void GroupList::add_piece(RegistrationPair& pair, const Piece& piece) {
  require_inside(pair, piece);
  if (piece.bytes == 0) return;
  if (pair.sizes.empty()) {
    with_pieces_.push_back(&pair);
  } else if (pair.local_offsets.back() + pair.sizes.back() == piece.local_offset &&
             pair.remote_offsets.back() + pair.sizes.back() == piece.remote_offset) {
    pair.sizes.back() += piece.bytes;
    return;
  }
  pair.local_offsets.push_back(piece.local_offset);
  pair.remote_offsets.push_back(piece.remote_offset);
  pair.sizes.push_back(piece.bytes);
}

void GroupList::add_group(RegistrationPair& pair, Group group) {
  if (!group.try_to_count() || __builtin_add_overflow(bytes_, group.bytes, &bytes_)) refuse_size();
  group.pair = &pair;
  group.local_data = pair.local_data;
  if (group.bytes != 0) groups_.push_back(group);
}

void GroupList::add(std::span<const Piece> pieces, const RegionPair& ids) {
  RegistrationPair& pair = find_whole_pair(ids.first, ids.second);
  for (const Piece& piece : pieces) add_piece(pair, piece);
}

void GroupList::add(std::span<const Blocks> local, std::span<const Blocks> remote) {
  if (local.size() != remote.size()) refuse_pair("lists' lengths", local.size(), remote.size());
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < local.size(); ++i) {
    const Blocks own = local[i];
    const Blocks theirs = remote[i];
    if (own.bytes != theirs.bytes) refuse_pair("blocks' sizes", own.bytes, theirs.bytes);
    if (own.count != theirs.count) refuse_pair("counts of blocks", own.count, theirs.count);
    require_few(total = add_or_saturate(total, own.count));
    RegistrationPair& pair = find_whole_pair(own.registration, theirs.registration);
    const auto block = [&](std::uint64_t number) {
      const auto offset = [number](const Blocks& run) {
        std::uint64_t way = 0;
        return __builtin_mul_overflow(number, stride_of(run), &way)
                   ? UINT64_MAX
                   : add_or_saturate(run.offset, way);
      };
      return Piece{offset(own), offset(theirs), own.bytes};
    };
    if (own.count < kLeastGroup) {
      for (std::uint64_t number = 0; number < own.count; ++number) add_piece(pair, block(number));
      continue;
    }
    require_inside(pair, block(own.count - 1));
    Group group{.piece_bytes = own.bytes, .local = {own.offset}, .remote = {theirs.offset}};
    SharedAxis axis{own.count, {stride_of(own), stride_of(theirs)}, {}};
    set_axes(group, {&axis, 1});
    add_group(pair, group);
  }
}

void GroupList::add(const BlockSelection& local, const BlockSelection& remote) {
  const std::size_t total = local.indices.size();
  if (total != remote.indices.size()) refuse_pair("lists' lengths", total, remote.indices.size());
  require_few(total);
  for (std::size_t first = 0; first < total;) {
    const std::uint64_t* const own_indices = &local.indices[first];
    const std::uint64_t* const their_indices = &remote.indices[first];
    const NumberedRun own = find_run(local.list.runs_, local.list.starts_, *own_indices);
    const NumberedRun theirs = find_run(remote.list.runs_, remote.list.starts_, *their_indices);
    if (own.bytes != theirs.bytes) refuse_pair("blocks' sizes", own.bytes, theirs.bytes);
    RegistrationPair& pair = find_whole_pair(own.registration, theirs.registration);
    const std::size_t count =
        count_in_ranges({own_indices, own.start, own.count},
                        {their_indices, theirs.start, theirs.count}, total - first);
    first += count;
    const Group group{.count = count,
                      .piece_bytes = own.bytes,
                      .has_borrowed_indices = true,
                      .lengths = {static_cast<std::uint32_t>(count)},
                      .local = own.side(own_indices),
                      .remote = theirs.side(their_indices)};
    if (count < kLeastGroup) {
      group.for_each_piece([&](const Piece& piece) { add_piece(pair, piece); });
      continue;
    }
    // A run may reach beyond its registration, as long as the chosen blocks do not.
    if (!fits(own.last_offset(), own.bytes, pair.local.size) ||
        !fits(theirs.last_offset(), own.bytes, pair.remote.size))
      group.for_each_piece([&](const Piece& piece) { require_inside(pair, piece); });
    add_group(pair, group);
  }
}

void GroupList::add(std::span<const Selection> local, std::span<const Selection> remote) {
  if (local.size() != remote.size()) refuse_pair("lists' lengths", local.size(), remote.size());
  for (std::size_t i = 0; i < local.size(); ++i) {
    if (local[i].dtype() != remote[i].dtype() ||
        !std::ranges::equal(local[i].shape(), remote[i].shape())) {
      throw Refusal(TransferStatus::invalid,
                    fmt::format("the local selection{} is {}, and the remote one is {}",
                                local.size() > 1 ? fmt::format(" at place {}", i) : "",
                                describe(local[i]), describe(remote[i])));
    }
    add_selections(local[i], remote[i]);
  }
}

void GroupList::add_selections(const Selection& local, const Selection& remote) {
  RegistrationPair& pair = registrations_.find_pair(local.registration(), remote.registration());
  if (std::ranges::count(local.shape(), 0) != 0) return;
  const auto indices = [](const Selection& side, std::size_t axis) {
    return side.is_indexed(axis) ? side.indices_ : IndexPointer();
  };
  Group group{.piece_bytes = local.dtype().bytes(),
              .has_borrowed_indices = true,
              .local = {static_cast<std::uint64_t>(local.layout_.offset)},
              .remote = {static_cast<std::uint64_t>(remote.layout_.offset)}};
  std::array<SharedAxis, Group::kMostAxes> axes{};
  std::size_t rank = 0;
  for (std::size_t i = 0; i < local.shape().size(); ++i) {
    axes[rank] = {static_cast<std::uint64_t>(local.shape()[i]),
                  {static_cast<std::uint64_t>(local.layout_.strides[i]),
                   static_cast<std::uint64_t>(remote.layout_.strides[i])},
                  {indices(local, i), indices(remote, i)}};
    if (axes[rank].length != 1 || !axes[rank].is_plain()) ++rank;
  }
  set_axes(group, std::span(axes).first(rank));
  if (!group.lies_within(group.local, pair.local.size, 0, local.highest_index_) ||
      !group.lies_within(group.remote, pair.remote.size, 0, remote.highest_index_))
    throw Refusal(TransferStatus::out_of_range, "a selection lies outside its registration");
  add_group(pair, group);
}

void GroupList::finish() {
  for (RegistrationPair* pair : with_pieces_) {
    const std::vector<std::uint64_t>& sizes = pair->sizes;
    const bool is_even = std::ranges::count(sizes, sizes.front()) == std::ssize(sizes);
    add_group(*pair, {.piece_bytes = is_even ? sizes.front() : 0,
                      .sizes = is_even ? nullptr : sizes.data(),
                      .lengths = {static_cast<std::uint32_t>(sizes.size())},
                      .local = {.indices = pair->local_offsets.data(), .strides = {1}},
                      .remote = {.indices = pair->remote_offsets.data(), .strides = {1}}});
  }
}

void GroupList::keep_indices() {
  const auto each_list = [this](const auto& visit) {
    for (Group& group : groups_) {
      for (Group::Side* side : {&group.local, &group.remote}) {
        if (group.has_borrowed_indices && side->indices)
          visit(side->indices, group.lengths[side->indexed_axis]);
      }
    }
  };
  const auto words = [](const IndexPointer& indices, std::size_t length) {
    return ceil_div(length * indices.width(), sizeof(std::uint64_t));
  };
  std::size_t total = 0;
  each_list(
      [&](const IndexPointer& indices, std::size_t length) { total += words(indices, length); });
  if (kept_indices_.size() < total) kept_indices_.resize(total);
  std::uint64_t* next = kept_indices_.data();
  each_list([&](IndexPointer& indices, std::size_t length) {
    indices = indices.moved_to(std::memcpy(next, indices.data(), length * indices.width()));
    next += words(indices, length);
  });
}

}  // namespace gpuwire::detail
