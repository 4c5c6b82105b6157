// An operand's way into a stage of the Hopper kernel, and from there to the tensor cores.
#pragma once

#include "hopper/pipeline.h"
#include "hopper/wgmma.h"
#include "shift.h"

namespace tilemul::gpu::hopper {

// A, or the transpose of B: either way, rows of the tile by k.
template <bool is_a>
class Operand {
  static constexpr OperandShape tile = is_a ? shape.a : shape.b;
  static constexpr bool k_major = tile.k_major;
  static constexpr int slabs = tile.slabs();
  static constexpr int slab_lines = tile.slab_lines();
  static constexpr int slab_bytes = tile.slab_bytes();
  static constexpr int lines = tile.lines();
  static constexpr int line_bytes = tile.line_bytes();
  static constexpr int line_length = tile.line_length();
  static constexpr int line_words = line_bytes / word_bytes;
  static constexpr int offset = is_a ? 0 : shape.a.bytes();
  static constexpr int overhang_offset = shape.overhang_offset() + (is_a ? 0 : shape.a.lines() * word_bytes);

 public:
  TM_FUNCTION Operand(const Params& p, const Input* data, const TensorMap& map) : p_(p), data_(data), map_(map) {}

  TM_FUNCTION bool is_realigned() const { return REALIGNS && (is_a ? p_.realigns_a : p_.realigns_b); }

  // For the 64 rows from `first_row`, or for all of B.
  static TM_FUNCTION u64 descriptor(Stage stage, int first_row) {
    const u32 address = shared_address(stage.offset() + offset + first_row * k_tile_bytes);
    return wgmma_descriptor(address, k_major ? 16 : slab_bytes, 8 * line_bytes, line_bytes);
  }

  // What moves a descriptor on to the next instruction's part of K.
  static constexpr int descriptor_step = (k_major ? 32 : 16 * line_bytes) / 16;

  // One thread of the producer asks the copy engine for a tile of K. The blocks of a pair take
  // turns to load the operand that they share.
  TM_FUNCTION void load(const Job& job, int k_tile, int plane, Stage stage) const {
    const bool shared = p_.teamwork == (is_a ? Teamwork::share_a : Teamwork::share_b);
    if (shared && (k_tile + plane + blockIdx.x) % 2 == 1) return;
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      const u32 to = shared_address(stage.offset() + offset + slab * slab_bytes);
      if (shared) {
        load_box_to_pair(to, map_, box(job, k_tile, plane, slab), stage.full());
      } else {
        load_box(to, map_, box(job, k_tile, plane, slab), stage.full());
      }
    }
  }

  TM_FUNCTION void prefetch(const Job& job, int k_tile) const {
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) prefetch_box(map_, box(job, k_tile, 0, slab));
  }

  // The copy engine takes only lines that start on a word. For others, the producer's threads copy
  // the words that a line touches, and the consumers then shift it into place:
  //
  //   in memory   | . . . a b c d e | f g h i j k l m | n o p . . . . . |
  //   copied      | . . . a b c d e | f g h i j k l m |  overhang: | n o p . . . . . |
  //   realigned   | a b c d e f g h | i j k l m n o p |
  //
  // Copies stop at a line's last element and fill up with zeros. The bytes before its first element
  // share a word with it, so reading them cannot fault.
  template <bool only_to_l2>
  TM_FUNCTION void copy_words(const Job& job, int k_tile, Stage stage, int thread) const {
    constexpr int lines_per_pass = warpgroup_threads / line_words;
    const int word = thread % line_words;
    const int first_line = thread / line_words;
    const Coordinates origin = box(job, k_tile, 0, 0);
    const int lines_left = (k_major ? rows() : int(p_.product.k)) - origin.y;
    const int length_left = least((k_major ? int(p_.product.k) : rows()) - origin.x, 1024);
    const char* start = line_start(job, origin.y + first_line) + origin.x * Index(sizeof(Input));
    const int before = word * word_bytes - shift_of(start);  // Bytes of the line before this word.
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      const int bytes_left = length_left * int(sizeof(Input)) - slab * line_bytes - before;
#pragma unroll
      for (int pass = 0; pass < slab_lines / lines_per_pass; ++pass) {
        const int line = first_line + pass * lines_per_pass;
        const char* from = start + before + slab * line_bytes + pass * lines_per_pass * line_stride_bytes();
        const int available = line < lines_left ? bytes_left : 0;
        if constexpr (only_to_l2) {
          if (available > 0 && word % 2 == 0) prefetch_to_l2(from);
        } else {
          const int index = slab * slab_lines + line;
          copy_word(stage.offset() + word_offset(index, word), from, available);
          if (word == line_words - 1) {
            copy_word(stage.offset() + overhang_offset + index * word_bytes, from + word_bytes, available - word_bytes);
          }
        }
      }
    }
  }

  // All consumer threads call this once the stage is full. A line stays within one warp.
  TM_FUNCTION void realign(const Job& job, Stage stage) const {
    constexpr int lines_per_pass = consumer_threads / line_words;
    constexpr int passes = (lines + lines_per_pass - 1) / lines_per_pass;
    const int word = threadIdx.x % line_words;
    const int first_line = threadIdx.x / line_words;
    // Tiles, slabs and passes are all whole words apart, so a thread's lines share one shift.
    const int shift = shift_of(line_start(job, first_line));
    const auto at = [&](int place) { return shared_at<u32>(stage.offset() + place); };

    Vector<u32, 4> words[passes];
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int line = first_line + pass * lines_per_pass;
      if (lines % lines_per_pass != 0 && line >= lines) break;
      const int next = word == line_words - 1 ? overhang_offset + line * word_bytes : word_offset(line, word + 1);
      words[pass] = shift_bytes<sizeof(Input)>(load_shared<4>(at(word_offset(line, word))), load_shared<4>(at(next)), shift);
    }
    __syncwarp();  // The neighbour has read this thread's words.
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int line = first_line + pass * lines_per_pass;
      if (lines % lines_per_pass != 0 && line >= lines) break;
      store_shared(at(word_offset(line, word)), words[pass]);
    }
  }

 private:
  TM_FUNCTION const Strides& strides() const { return is_a ? p_.product.a : p_.product.b; }
  TM_FUNCTION int rows() const { return is_a ? p_.product.m : p_.product.n; }

  TM_FUNCTION Index line_stride_bytes() const {
    return (is_a == k_major ? strides().row : strides().col) * Index(sizeof(Input));
  }

  TM_FUNCTION const char* line_start(const Job& job, int line) const {
    return reinterpret_cast<const char*>(data_ + job.batch * strides().batch) + line * line_stride_bytes();
  }

  static TM_FUNCTION int shift_of(const char* address) { return reinterpret_cast<u64>(address) % word_bytes; }

  TM_FUNCTION Coordinates box(const Job& job, int k_tile, int plane, int slab) const {
    const int row = is_a ? job.row : job.col;
    const int k = (job.first_k_tile + k_tile) * block_k;
    const int matrix = (strides().batch == 0 ? 0 : job.batch * planes) + plane;
    return k_major ? Coordinates{k, row, matrix} : Coordinates{row + slab * line_length, k, matrix};
  }

  // The swizzle: each 128 bytes move their words by their own index.
  static TM_FUNCTION int word_offset(int line, int word) {
    return offset + line * line_bytes + (word ^ (line * line_bytes / 128 % line_words)) * word_bytes;
  }

  static TM_FUNCTION void copy_word(int to, const char* from, int bytes_available) {
    copy_async_or_zeros(shared_address(to), from, greatest(0, least(bytes_available, int{word_bytes})));
  }

  const Params& p_;
  const Input* data_;
  const TensorMap& map_;
};

struct Operands {
  Operand<true> a;
  Operand<false> b;
};

}  // namespace tilemul::gpu::hopper
