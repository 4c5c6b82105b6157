// Cuts the rows of a grouped product into tiles, none of which spans two groups. With tiles of 4:
//
//   offsets 6, 6, 9 of 11 rows   | 0 1 2 3 | 4 5 |  | 6 7 8 | 9 10 |
//   group                             0       0         2      3, the rows after the last
//
// Only the device knows how many tiles there are. The host has a bound, `most_row_tiles`.
//
// Offsets that are negative, decrease or pass the last row are clamped, so that every tile stays
// inside the operands, and the kernel then stores NaN in all of them.
#pragma once

#include "gpu/device/dialect.h"

namespace tilemul::gpu {

struct RowTile {
  u32 group;  // The count of groups for the rows after the last, whose sums are empty.
  u32 first_row;
  u32 end_row;    // Of the group: the tile ends there at the latest.
  u32 group_row;  // Where the group starts.

  TM_FUNCTION bool exists() const { return first_row < end_row; }
};

// All lanes of a warp must call it, after `wait_for_previous_kernel`.
TM_FUNCTION bool offsets_are_bad(TM_GLOBAL const i32* offsets, GroupParams params, int lane) {
  bool is_bad = false;
  TM_NO_UNROLL
  for (u32 first = 0; first < params.count; first += lanes) {
    const u32 group = least(first + lane, params.count - 1);
    const i32 start = group == 0 ? 0 : offsets[(group - 1) * params.stride];
    const i32 end = offsets[group * params.stride];
    is_bad |= end < start || end > i32(params.rows);
  }
  return any_lane(is_bad);
}

// With an alpha that makes every element of C a NaN, if the offsets are bad.
TM_FUNCTION ProductParams spoiled_if(bool has_bad_offsets, ProductParams product) {
  if (has_bad_offsets)
    product.alpha = {-1, bit_cast<f32>(-1), 0};  // Every bit set, in f64 and f32.
  return product;
}

struct LaneSums {
  u32 before;  // Over the lanes below this one.
  u32 all;
};

TM_FUNCTION LaneSums sum_over_lanes(u32 own, int lane) {
  LaneSums sums = {0, own};
  TM_UNROLL
  for (int apart = 1; apart < lanes; apart *= 2) {
    const u32 others = shuffle_xor(sums.all, apart);
    if ((lane & apart) != 0) sums.before += others;
    sums.all += others;
  }
  return {sums.before, same_in_warp(sums.all)};
}

template <int block_m>
class Groups {
 public:
  // All lanes of a warp must make it, after `wait_for_previous_kernel`. Each counts the tiles of a
  // stretch of groups, so that `find` need not walk to `first_tile` one load after the other.
  TM_FUNCTION Groups(TM_GLOBAL const i32* offsets, GroupParams params, u32 first_tile, int lane)
      : offsets_(offsets), params_(params) {
    const u32 stretch = params.count / lanes + 1;
    bool is_bad = false;
    u32 own = 0;
    i32 start = start_of(lane * stretch);
    TM_NO_UNROLL
    for (u32 i = 1; i <= stretch; ++i) {
      const i32 end = start_of(lane * stretch + i);
      is_bad |= end < start;
      own += tiles_in(u32(end) - u32(start));
      start = end;
    }
    if (any_lane(is_bad)) return;
    const LaneSums tiles = sum_over_lanes(own, lane);
    const bool is_before = tiles.before + own <= first_tile;
    tiles_ = tiles.all;
    entered_ = stretch * sum_over_lanes(is_before ? 1 : 0, lane).all;
    end_tile_ = sum_over_lanes(is_before ? own : 0, lane).all;
    end_row_ = start_of(entered_);
  }

  // No call's `tile` may be less than the one before, or than `first_tile`.
  TM_FUNCTION RowTile find(u32 tile) {
    while (tile >= end_tile_) {
      if (tile >= tiles_ || entered_ > params_.count)
        return {params_.count, params_.rows, params_.rows, params_.rows};
      first_row_ = end_row_;
      first_tile_ = end_tile_;
      end_row_ = u32(least(greatest(start_of(++entered_), i32(first_row_)), i32(params_.rows)));
      end_tile_ += tiles_in(end_row_ - first_row_);
    }
    return {entered_ - 1, first_row_ + (tile - first_tile_) * block_m, end_row_, first_row_};
  }

 private:
  TM_FUNCTION static u32 tiles_in(u32 rows) { return (rows + block_m - 1) / block_m; }

  TM_FUNCTION i32 start_of(u32 group) const {
    if (group > params_.count) return i32(params_.rows);
    return group == 0 ? 0 : offsets_[(group - 1) * params_.stride];
  }

  TM_GLOBAL const i32* offsets_;
  GroupParams params_;
  u32 tiles_ = ~u32{0};  // In all, unless the offsets are bad.
  u32 entered_ = 0;      // Groups, of which the last has the next four.
  u32 first_row_ = 0;
  u32 end_row_ = 0;
  u32 first_tile_ = 0;
  u32 end_tile_ = 0;
};

}  // namespace tilemul::gpu
