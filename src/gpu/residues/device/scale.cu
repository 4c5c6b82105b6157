// Finds each line's scale from its 2-norm. Constants: PARTS of an element, and ALONG_K.
#include "gpu/device/dialect.h"
#include "gpu/residues/device/params.h"

namespace tilemul::gpu::residues {

// Within these, no square overflows, and no result overflows or is subnormal before alpha.
constexpr f64 least_squared_norm = 0x1p-800;
constexpr f64 greatest_squared_norm = 0x1p800;

// A line whose mean magnitude is below a sixteenth of their root mean square fails the guard beside
// nearly any other. Saying so now spares it the conversion.
TM_FUNCTION LineScale scale_for(f64 squared_norm, f64 magnitudes, const ScaleParams& p) {
  if (magnitudes == 0) return {1, bit_cast<f32>(0xff800000U)};
  const bool is_even = 256 * magnitudes * magnitudes >= squared_norm * f64(PARTS * p.lines.k);
  if (!(squared_norm >= least_squared_norm && squared_norm <= greatest_squared_norm && is_even))
    return {1, bit_cast<f32>(0x7fc00000U)};
  const u64 biased_exponent = bit_cast<u64>(p.squared_limit / squared_norm) >> 52;
  const f64 scale = bit_cast<f64>((biased_exponent + 1023) / 2 << 52);
  return {scale, f32(squared_norm * scale * scale * p.need_per_squared_norm)};
}

}  // namespace tilemul::gpu::residues

using namespace tilemul::gpu;
using namespace tilemul::gpu::residues;

TM_KERNEL(tilemul_scale, threads, 4, TM_BUFFER(0, const f64, from), TM_BUFFER(1, LineScale, scales),
          TM_PARAMS(2, ScaleParams, p)) {
  constexpr int lines = lines_to_scale(ALONG_K);
  constexpr int sharers = threads / lines;
  constexpr int depth = 8 / PARTS;  // Loads in flight.
  const Place place = TM_PLACE;
  const u32 t = place.thread_index;
  const int own_line = ALONG_K ? t / sharers : t % lines;
  const int sharer = ALONG_K ? t % sharers : t / lines;
  const Index line = Index(place.block_x) * lines + own_line;
  const int k = line < p.lines.count ? int(p.lines.k) : 0;
  from += line * p.lines.line_stride;
  wait_for_previous_kernel();
  allow_next_kernel();

  f64 sum = 0;
  f64 magnitudes = 0;
  for (int first = sharer; first < k; first += depth * sharers) {
    f64 parts[depth * PARTS];
    TM_UNROLL
    for (int i = 0; i < depth * PARTS; ++i) {
      const int term = first + i / PARTS * sharers;
      parts[i] = term < k ? from[term * p.lines.k_stride + i % PARTS] : 0;
    }
    TM_UNROLL
    for (const f64 part : parts) {
      sum = multiply_add(part, part, sum);
      magnitudes += bit_cast<f64>(bit_cast<u64>(part) << 1 >> 1);
    }
  }
  Vector<f64, 2>* shares = place.shared_as<Vector<f64, 2>>();
  shares[sharer * lines + own_line] = {{sum, magnitudes}};
  barrier();  // All of a line's shares are there.
  if (sharer != 0 || k == 0) return;
  for (int i = 1; i < sharers; ++i) {
    sum += shares[i * lines + own_line].at[0];
    magnitudes += shares[i * lines + own_line].at[1];
  }
  scales[line] = scale_for(sum, magnitudes, p);
}
