// Plans the matrix-vector kernel. In its configurations, `tile.n` is a block's outputs, `tile.k` the
// part of K that it takes in a step, and `stages` the steps that it has in flight.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/families/family.hpp"
#include "gpu/families/pieces.hpp"

namespace tilemul::gpu {
namespace {

using std::int64_t;

constexpr int64_t longest_piece = int64_t{1} << 30;  // The kernel counts along one in 32 bits.

enum class Access { aligned, shifted, elements };

const char* name_of(Access access) {
  return access == Access::aligned ? "aligned" : access == Access::shifted ? "shifted" : "elements";
}

// How the operands are read. Unaligned lines go by the element, or as shifted words if `shifts`.
struct Reading {
  int width;  // Elements in 16 bytes.
  bool along_k;
  bool contiguous;
  Access a = Access::elements;
  Access b = Access::elements;

  Reading(const Problem& p, bool shifts)
      : width(16 / size_of(p.input)), along_k(p.n == 1 || std::abs(p.b.row_stride) < std::abs(p.b.col_stride)) {
    const Operand lines = along_k ? p.b.transposed() : p.b;
    contiguous = lines.col_stride == 1 && (!along_k || p.a.col_stride == 1);
    if (!contiguous) return;
    const auto access_of = [&](const Operand& operand) {
      const bool whole_words = (along_k ? p.k : p.n) % width == 0;
      return whole_words && row_alignment(operand, p.input) == 16 ? Access::aligned : Access::shifted;
    };
    Operand vector = p.a;
    vector.row_stride = 0;
    b = access_of(lines);
    if (along_k) a = access_of(vector);
    if (!shifts && uses_shifts()) a = b = Access::elements;
  }

  bool uses_shifts() const { return a == Access::shifted || b == Access::shifted; }

  // Reads that a thread has in flight, in 32 registers.
  int loads() const { return uses_shifts() || (b == Access::elements && width == 8) ? 4 : 8; }

  // Per compute unit. Aligned loads leave a thread content with 64 registers; others need more.
  int resident_threads() const { return !contiguous ? 512 : b == Access::aligned && !uses_shifts() ? 1024 : 768; }
};

// A configuration as the kernel sees it.
struct Block {
  int threads;
  int threads_x;
  int outputs;  // Per thread, when x runs along K.

  Block(const Config& config, const Reading& reading, const Description& device)
      : threads(config.tile.warps * device.lanes),
        threads_x((reading.along_k ? config.tile.k : config.tile.n) / reading.width),
        outputs(reading.along_k ? config.tile.n * threads_x / threads : 1) {}
};

int64_t piece_length(const Problem& p, const Config& config) {
  return round_up(ceil_div(p.k, config.splits), config.tile.k);
}

double predict_us(const Problem& p, const Reading& reading, const Config& config, const Description& device) {
  const Block block(config, reading, device);
  const auto blocks = static_cast<double>(p.batch * ceil_div(p.n, config.tile.n) * config.splits);
  const double rounds = std::ceil(static_cast<double>(piece_length(p, config)) / (config.tile.k * config.stages));
  const double waves = std::max(1.0, blocks * block.threads / (reading.resident_threads() * device.compute_units));
  const double bytes = static_cast<double>(p.batch * p.n) * static_cast<double>(p.k * size_of(p.input));
  const double busiest = std::ceil(blocks / device.compute_units) * bytes / blocks;
  const double stream = std::max(bytes / (device.memory_gb_s * 930), busiest / 8e4);
  return 1.2 + 0.02 * blocks / device.compute_units + std::max(stream, 0.6 * rounds * waves) + (config.splits > 1 ? Pieces(p, config.splits).predicted_us() : 0);
}

std::string obstacle(const Task& task, const Description& /*device*/) {
  const Problem& p = task.problem;
  if (p.m != 1) return concat("the gemv kernel needs M = 1 or N = 1, but c has ", p.m, " by ", p.n, " elements; leave `kernel` out");
  if (p.k == 0) return "the gemv kernel needs K > 0 and alpha other than 0; leave `kernel` out";
  if (task.batch_invariant) return "the gemv kernel sums in an order of its own, so it cannot be batch_invariant; leave one out";
  return "";
}

// Appends the configuration whole, and with K in as many pieces as fill the device.
void propose_splits(const Problem& p, const Reading& reading, Config config, const Description& device, std::vector<Candidate>& out) {
  const int64_t blocks = p.batch * ceil_div(p.n, config.tile.n);
  const int64_t resident = int64_t{device.compute_units} * reading.resident_threads() / (int64_t{config.tile.warps} * device.lanes);
  const int64_t steps = ceil_div(p.k, int64_t{config.tile.k} * config.stages);
  int previous = 0;
  for (const int64_t wanted : {int64_t{1}, resident / blocks / 2, resident / blocks}) {
    config.splits = static_cast<int>(std::max(std::min(wanted, steps), ceil_div(p.k, longest_piece)));
    config.splits = static_cast<int>(ceil_div(p.k, piece_length(p, config)));
    if (config.splits == std::exchange(previous, config.splits)) continue;
    if (config.splits > 1 && Pieces(p, config.splits).workspace_bytes() > workspace_limit(p) / 2) continue;
    out.push_back({config, predict_us(p, reading, config, device)});
  }
}

void propose_reading(const Problem& p, bool shifts, const Description& device, std::vector<Candidate>& out) {
  const Reading reading(p, shifts);
  if (shifts != reading.uses_shifts()) return;
  const auto add = [&](int threads, int block_n, int block_k, int depth) {
    const Config config{.family = Kernel::gemv, .tile = {1, block_n, block_k, threads / device.lanes}, .stages = depth, .realigned = shifts ? 1 : 0};
    propose_splits(p, reading, config, device, out);
  };
  const int loads = reading.loads();
  const int narrowest = reading.b == Access::elements ? 16 : reading.along_k ? 8 : 2;
 for (const int threads : {128, 256, 512}) {
    for (int threads_x = narrowest; threads_x <= (reading.along_k ? threads : 128); threads_x *= 2) {
      const int run = threads_x * reading.width;
      const int threads_y = threads / threads_x;
      if (threads_x > std::max(narrowest, 8) && run >= 2 * (reading.along_k ? p.k : p.n)) break;
      if (reading.along_k) {
        add(threads, threads_y, run, loads / 2);
        add(threads, threads_y * 2, run, loads / 4);
        add(threads, threads_y * 4, run, loads / 4);
      } else {
        add(threads, run, threads_y, loads / 2);
        add(threads, run, threads_y, loads);
      }
    }
  }
}

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  propose_reading(task.problem, false, device, out);
  if (size_of(task.problem.input) == 2) propose_reading(task.problem, true, device, out);
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  const Config& config = plan.config;
  const Pieces pieces(task.problem, config.splits);
  const Pointer partials = plan.reserve(config.splits > 1 ? pieces.workspace_bytes() : 0);
  const Problem p = config.splits > 1 ? pieces.first_pass(partials) : task.problem;
  const Reading reading(p, config.realigned != 0);
  const Block block(config, reading, device);
  const Readable a = readable(p.a, p.input, p.batch, 1, p.k);
  const Readable b = readable(p.b, p.input, p.batch, p.k, p.n);
  const int64_t blocks_n = ceil_div(p.n, config.tile.n);

  Launch launch;
  launch.blocks[0] = grid_size(p.batch * config.splits * blocks_n);
  launch.threads = block.threads;
  // At most one partial sum per warp and output.
  const int groups = reading.along_k ? block.threads_x / device.lanes : block.threads / std::max(block.threads_x, device.lanes);
  launch.shared_bytes = groups * config.tile.n * std::max(size_of(p.input), 4);
  launch.overlaps_previous = true;
  launch.buffers = {a.buffer, b.buffer, pointer_to(p.c)};
  launch.set_params(GemvParams{params_of(p), a.span, b.span, piece_length(p, config), pieces.stride(),
                               divisor_of(config.splits), divisor_of(blocks_n), static_cast<unsigned>(device.compute_units * (reading.resident_threads() / block.threads))});
  plan.steps.push_back({instantiate("gemv.cu", {{"INPUT", to_string(p.input)}, {"OUTPUT", to_string(p.output)}, {"ALONG_K", reading.along_k},
                                    {"A_ACCESS", name_of(reading.a)}, {"B_ACCESS", name_of(reading.b)}, {"THREADS", block.threads}, {"THREADS_X", block.threads_x},
                                    {"OUTPUTS", block.outputs}, {"DEPTH", config.stages}, {"RESIDENT_THREADS", reading.resident_threads()}, {"CONTIGUOUS", reading.contiguous}}),
                        launch, concat(reading.along_k ? "dot products" : "a weighted sum of rows", ", with ", name_of(reading.b), " loads")});
  if (config.splits > 1) pieces.add_second_pass(partials, plan);
}

}  // namespace

const Family gemv_family{obstacle, propose, add_steps};

}  // namespace tilemul::gpu
