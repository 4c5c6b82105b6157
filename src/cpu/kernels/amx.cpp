// AMX multiplies the words that AVX-512 packs. Its eight registers hold a tile of 32 x 32
// accumulators, and 16 words of k from A and from B:
//
//           | 6 7 |
//   | 4 |   | 0 1 |
//   | 5 |   | 2 3 |
//
// At an edge the registers are made smaller, so nothing outside the block is read or written.
#if defined(__x86_64__)

#include "runtime/amx.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/prefetcher.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

constexpr int64_t word_bytes = 4;
constexpr int64_t half = amx::tile_rows;
constexpr int64_t side = 2 * half;
static_assert(side == amx_side && half == amx_steps);

// A longer strip of A leaves nothing in the L1 cache for the next tile, and is a tenth faster
// streamed.
constexpr int64_t most_cached_steps = 768;

// A part of a block whose tiles all have one shape.
struct Region {
  int64_t row;
  int64_t rows;
  int64_t col;
  int64_t cols;
};

void shape_registers(const Region& region) {
  amx::Shapes shapes;
  for (const int i : {0, 1}) {
    const int64_t rows = region.rows - i * half;
    shapes.set(4 + i, rows, amx::tile_row_bytes);
    shapes.set(6 + i, half, (region.cols - i * half) * word_bytes);
    for (const int j : {0, 1}) shapes.set(2 * i + j, rows, (region.cols - j * half) * word_bytes);
  }
  shapes.apply();
}

template <DType input>
class Multiplier {
 public:
  explicit Multiplier(const AmxBlock& block)
      : block_(block), of_a_(block.ahead), of_output_(block.output) {}

  void run() {
    const int64_t whole_m = block_.m - block_.m % side;
    const int64_t whole_n = block_.n - block_.n % side;
    run({0, whole_m, 0, whole_n});
    run({0, whole_m, whole_n, block_.n - whole_n});
    run({whole_m, block_.m - whole_m, 0, whole_n});
    run({whole_m, block_.m - whole_m, whole_n, block_.n - whole_n});
    amx::release();
  }

 private:
  void run(const Region& region) {
    if (region.rows == 0 || region.cols == 0) return;
    shape_registers(region);
    if (region.rows > half)
      return region.cols > half ? run_tiles<true, true>(region) : run_tiles<true, false>(region);
    return region.cols > half ? run_tiles<false, true>(region) : run_tiles<false, false>(region);
  }

  // A tile is tall if it has more rows than a register, and wide likewise.
  template <bool tall, bool wide>
  void run_tiles(const Region& region) {
    for (int64_t i = region.row; i < region.row + region.rows; i += side) {
      for (int64_t j = region.col; j < region.col + region.cols; j += side) {
        for_quarters<tall, wide>(i, j, block_.chain.row_stride, [&]<int acc>(int64_t offset) {
          if (block_.chain.data == nullptr) return amx::clear<acc>();
          amx::load<acc>(block_.chain.data + offset, block_.chain.row_stride);
        });
        add_steps<tall, wide>(block_.a.data + i * block_.a.row_stride,
                              block_.b.data + j * block_.b.col_stride);
        for_quarters<tall, wide>(i, j, block_.c.row_stride, [&]<int acc>(int64_t offset) {
          amx::store<acc>(block_.c.data + offset, block_.c.row_stride);
        });
      }
    }
  }

  template <bool tall, bool wide, class Action>
  static void for_quarters(int64_t i, int64_t j, int64_t row_stride, const Action& action) {
    const int64_t upper = i * row_stride + j * word_bytes;
    const int64_t lower = upper + half * row_stride;
    action.template operator()<0>(upper);
    if constexpr (wide) action.template operator()<1>(upper + amx::tile_row_bytes);
    if constexpr (tall) action.template operator()<2>(lower);
    if constexpr (tall && wide) action.template operator()<3>(lower + amx::tile_row_bytes);
  }

  // B streams, so that a short strip of A stays in the L1 cache.
  template <bool tall, bool wide>
  [[gnu::always_inline]] void add_steps(const std::byte* a, const std::byte* b) {
    const int64_t a_stride = block_.a.row_stride;
    const int64_t b_stride = block_.b.row_stride;
    const bool streams_a = block_.k > most_cached_steps;
    for (int64_t left = block_.k; left > 0; left -= half) {
      streams_a ? amx::stream<4>(a, a_stride) : amx::load<4>(a, a_stride);
      amx::stream<6>(b, b_stride);
      amx::multiply_add<input, 0, 4, 6>();
      if constexpr (wide) {
        amx::stream<7>(b + amx::tile_row_bytes, b_stride);
        amx::multiply_add<input, 1, 4, 7>();
      }
      if (of_a_.has_more()) of_a_.fetch();
      if constexpr (tall) {
        const std::byte* lower = a + half * a_stride;
        streams_a ? amx::stream<5>(lower, a_stride) : amx::load<5>(lower, a_stride);
        amx::multiply_add<input, 2, 5, 6>();
        if constexpr (wide) amx::multiply_add<input, 3, 5, 7>();
      }
      if (of_output_.has_more()) of_output_.fetch();
      a += amx::tile_row_bytes;
      b += half * b_stride;
    }
  }

  const AmxBlock& block_;
  Prefetcher of_a_;
  Prefetcher of_output_;
};

// The upper or the lower registers' rows of a tile of `amx_multiply_codes`.
template <int part>
[[gnu::always_inline]] inline void add_codes(const Gemm& tile, int64_t step) {
  const std::byte* a = tile.a.data + part * half * tile.a.row_stride + step * word_bytes;
  amx::load<4 + part>(a, tile.a.row_stride);
  amx::multiply_add_unsigned<2 * part, 4 + part, 6>();
  amx::multiply_add_unsigned<2 * part + 1, 4 + part, 7>();
}

template <int... part>
void multiply_codes(const Gemm& tile) {
  ((amx::clear<2 * part>(), amx::clear<2 * part + 1>()), ...);
  for (int64_t step = 0; step < tile.k; step += half) {
    const std::byte* b = tile.b.data + step * tile.b.row_stride;
    amx::load<6>(b, tile.b.row_stride);
    amx::load<7>(b + amx::tile_row_bytes, tile.b.row_stride);
    (add_codes<part>(tile, step), ...);
  }
  const int64_t stride = tile.c.row_stride;
  ((amx::store<2 * part>(tile.c.data + part * half * stride, stride),
    amx::store<2 * part + 1>(tile.c.data + part * half * stride + amx::tile_row_bytes, stride)),
   ...);
}

}  // namespace

void amx_bf16_block(const AmxBlock& block) { Multiplier<DType::bf16>(block).run(); }
void amx_i8_block(const AmxBlock& block) { Multiplier<DType::i8>(block).run(); }

void amx_shape_for_codes(int64_t rows) { shape_registers({0, rows, 0, side}); }
void amx_multiply_codes(const Gemm& tile) {
  tile.m > half ? multiply_codes<0, 1>(tile) : multiply_codes<0>(tile);
}
void amx_release() { amx::release(); }

}  // namespace tilemul::cpu

#endif
