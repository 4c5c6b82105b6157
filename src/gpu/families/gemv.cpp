// Plans the matrix-vector kernel: which configurations there are, and their launches.
#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/families/family.hpp"
#include "gpu/families/gemv_setup.hpp"
#include "gpu/families/pieces.hpp"

namespace tilemul::gpu {
namespace gemv {
namespace {

using std::int64_t;

constexpr int64_t longest_piece = int64_t{1} << 30;  // The kernel counts along one in 32 bits.

std::string obstacle(const Task& task, const Description& /*device*/) {
  const Problem& p = task.problem;
  if (p.m != 1)
    return concat("the gemv kernel needs M = 1 or N = 1, but c has ", p.m, " by ", p.n,
                  " elements; leave `kernel` out");
  if (p.fusion.any() || p.quantized() || p.grouped() || size_of(p.input) == 1)
    return "the gemv kernel takes only plain products of 16 bits or more; leave `kernel` out";
  if (p.k == 0) return "the gemv kernel needs K > 0 and alpha other than 0; leave `kernel` out";
  if (task.batch_invariant)
    return "the gemv kernel sums in an order of its own, so it cannot be batch_invariant; leave "
           "one out";
  return "";
}

// Appends the configuration whole, and with K in as many pieces as fill the device.
void propose_splits(const Problem& p, const Reading& reading, Config config,
                    const Description& device, std::vector<Candidate>& out) {
  const int64_t blocks = p.batch * ceil_div(p.n, config.tile.n);
  const int64_t resident = int64_t{device.compute_units} * reading.resident_threads() /
                           (int64_t{config.tile.warps} * device.lanes);
  const int64_t steps = ceil_div(p.k, int64_t{config.tile.k} * config.stages);
  int previous = 0;
  for (const int64_t wanted :
       {int64_t{1}, resident / blocks / 2, resident / blocks, 3 * resident / blocks}) {
    config.splits =
        static_cast<int>(std::max(std::min(wanted, steps), ceil_div(p.k, longest_piece)));
    config.splits = static_cast<int>(ceil_div(p.k, piece_length(p, config)));
    if (config.splits == std::exchange(previous, config.splits)) continue;
    if (config.splits > 1 && Pieces(p, config.splits).workspace_bytes() > workspace_limit(p) / 2)
      continue;
    out.push_back({config, predict_us(p, config, device)});
  }
}

// Appends the configurations of a block of threads with that shape.
void propose_block(const Problem& p, const Reading& reading, int threads, int threads_x,
                   const Description& device, std::vector<Candidate>& out) {
  const auto add = [&](int block_n, int block_k, int depth) {
    const Config config{.family = Kernel::gemv,
                        .tile = {1, block_n, block_k, threads / device.lanes},
                        .stages = depth,
                        .realigned = reading.access == Access::shifted ? 1 : 0};
    propose_splits(p, reading, config, device, out);
  };
  const int run = threads_x * reading.width;
  const int threads_y = threads / threads_x;
  const int loads = reading.loads();
  if (reading.along_k) {
    add(threads_y, run, loads / 2);
    add(threads_y * 2, run, loads / 4);
    return;
  }
  add(run, threads_y, loads / 2);
  // A compute unit would hold one such block, and idle while that adds up.
  if (threads < 512 || reading.access == Access::aligned) add(run, threads_y, loads);
}

void propose_reading(const Problem& p, bool shifts, const Description& device,
                     std::vector<Candidate>& out) {
  const Reading reading(p, shifts);
  if (shifts != (reading.access == Access::shifted)) return;
  const int narrowest = reading.access == Access::elements ? 16 : reading.along_k ? 8 : 4;
  const int64_t line_length = reading.along_k ? p.k : p.n;
  for (const int threads : {128, 256, 512}) {
    const int widest = reading.along_k ? threads : 128;
    for (int threads_x = narrowest; threads_x <= widest; threads_x *= 2) {
      if (threads_x > std::max(narrowest, 8) &&
          int64_t{threads_x} * reading.width >= 2 * line_length)
        break;
      propose_block(p, reading, threads, threads_x, device, out);
    }
  }
}

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  propose_reading(task.problem, false, device, out);
  propose_reading(task.problem, true, device, out);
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
  const int groups = reading.along_k ? block.threads_x / device.lanes
                                     : block.threads / std::max(block.threads_x, device.lanes);
  launch.shared_bytes = groups * config.tile.n * std::max(size_of(p.input), 4);
  launch.overlaps_previous = true;
  launch.buffers = {a.buffer, b.buffer, pointer_to(p.c)};
  launch.set_params(GemvParams{
      params_of(p), a.span, b.span, piece_length(p, config), pieces.stride(),
      divisor_of(config.splits), divisor_of(blocks_n),
      static_cast<unsigned>(device.compute_units * (reading.resident_threads() / block.threads))});
  plan.steps.push_back({instantiate("gemv.cu", {{"INPUT", to_string(p.input)},
                                                {"OUTPUT", to_string(p.output)},
                                                {"ALONG_K", reading.along_k},
                                                {"ACCESS", name_of(reading.access)},
                                                {"THREADS", block.threads},
                                                {"THREADS_X", block.threads_x},
                                                {"OUTPUTS", block.outputs},
                                                {"DEPTH", config.stages},
                                                {"RESIDENT_THREADS", reading.resident_threads()},
                                                {"CONTIGUOUS", reading.contiguous}}),
                        launch,
                        concat(reading.along_k ? "dot products" : "a weighted sum of rows",
                               ", with ", name_of(reading.access), " loads")});
  if (config.splits > 1) pieces.add_second_pass(partials, plan);
}

}  // namespace
}  // namespace gemv

const Family gemv_family{gemv::obstacle, gemv::propose, gemv::add_steps};

}  // namespace tilemul::gpu
