// Bin packing, as `fill_rows_in_python` in packing.py. Users' checkpoints depend on the place of every item.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace feedline {

// The items that are in no row yet. Items count from 1, and so do the ranks of their distinct sizes. 0 is none.
class Remaining {
 public:
  explicit Remaining(std::span<const int64_t> sizes) : items_(sizes.size() + 1) {
    rank_sizes(sizes);
    for (uint32_t item = 1; item < items_.size(); ++item) {
      const uint32_t rank = rank_up_to(sizes[item - 1]);
      items_[item] = {sizes[item - 1], rank, item - 1, item + 1, ranks_[rank].last, false};
      ranks_[rank].last = item;
    }
    items_.back().after = 0;
    items_[0].after = !sizes.empty();
    most_ = ranks_.size() - 1;
  }

  int64_t take(uint32_t item) {
    Item& taken = items_[item];
    taken.is_taken = true;
    items_[taken.before].after = taken.after;
    items_[taken.after].before = taken.before;
    Rank& rank = ranks_[taken.rank];
    while (items_[rank.last].is_taken) rank.last = items_[rank.last].twin;
    if (!rank.last) {
      rank.left = taken.rank - 1;
      most_ = left_up_to(most_);
    }
    return taken.size;
  }

  uint32_t largest(int64_t room) { return ranks_[left_up_to(rank_up_to(room))].last; }

  uint32_t next_for(int64_t room) {
    const uint32_t fitting = largest(room);
    if (!fitting || items_[fitting].size == room) return fitting;
    uint32_t item = items_[0].after;
    for (int seen = 0; item && seen < kLookAhead; ++seen, item = items_[item].after) {
      const int64_t rest = room - items_[item].size;
      if (rest > sizes_[most_] || has(rest)) return item;
    }
    return fitting;
  }

 private:
  static constexpr int kLookAhead = 24;
  static constexpr int64_t kTableForAnItem = 16;

  struct Item {
    int64_t size;
    uint32_t rank;
    uint32_t before, after;  // Its neighbours among those that remain.
    uint32_t twin;           // The one before it of the same size.
    bool is_taken;
  };
  struct Rank {
    uint32_t last;  // The last item that remains of this size.
    uint32_t left;  // This rank while it has items, and then a lower one.
  };

  // Small sizes are ranked by a table, and the others by a search. So the cost follows the items, and not their sizes.
  void rank_sizes(std::span<const int64_t> sizes) {
    const int64_t most = sizes.empty() ? 0 : *std::max_element(sizes.begin(), sizes.end());
    table_.resize(std::min<int64_t>(most, kTableForAnItem * sizes.size()) + 1);
    std::vector<int64_t> large;
    for (const int64_t size : sizes) {
      if (size < std::ssize(table_)) {
        table_[size] = 1;
      } else {
        large.push_back(size);
      }
    }
    for (int64_t size = 1; size < std::ssize(table_); ++size) {
      if (table_[size]) sizes_.push_back(size);
      table_[size] = sizes_.size() - 1;
    }
    std::sort(large.begin(), large.end());
    sizes_.insert(sizes_.end(), large.begin(), std::unique(large.begin(), large.end()));
    for (uint32_t rank = 0; rank < sizes_.size(); ++rank) ranks_.push_back({0, rank});
  }

  uint32_t rank_up_to(int64_t size) const {
    if (size < std::ssize(table_)) return table_[size];
    if (size >= sizes_.back()) return sizes_.size() - 1;
    return std::upper_bound(sizes_.begin(), sizes_.end(), size) - sizes_.begin() - 1;
  }

  bool has(int64_t size) const {
    const uint32_t rank = rank_up_to(std::max<int64_t>(size, 0));
    return (sizes_[rank] == size) & (ranks_[rank].last != 0);
  }

  // The highest rank up to this one that has items. It shortens the path for the next search.
  uint32_t left_up_to(uint32_t rank) {
    while (ranks_[rank].left != rank) rank = ranks_[rank].left = ranks_[ranks_[rank].left].left;
    return rank;
  }

  std::vector<Item> items_;
  std::vector<Rank> ranks_;
  std::vector<int64_t> sizes_{0};  // By rank.
  std::vector<uint32_t> table_;    // `rank_up_to`, by size.
  uint32_t most_;                  // The highest rank that has items.
};

// Sizes are from 1 up to `room`, and there are under 2^31. Writes the items row by row, and each one's row.
inline void fill_rows(std::span<const int64_t> sizes, int64_t room, int64_t* order, int64_t* rows) {
  Remaining remaining(sizes);
  for (int64_t row = 0; uint32_t item = remaining.largest(room); ++row) {
    for (int64_t left = room; item; item = remaining.next_for(left)) {
      left -= remaining.take(item);
      *order++ = item - 1;
      *rows++ = row;
    }
  }
}

}  // namespace feedline
