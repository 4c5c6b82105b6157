// Plans the matrix-vector kernel: which configurations there are, and their launches.
#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/gemv/device/params.h"
#include "gpu/gemv/quantized.hpp"
#include "gpu/gemv/setup.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu {
namespace gemv {
namespace {

using std::int64_t;

constexpr int64_t longest_slice = int64_t{1} << 30;  // The kernel counts along one in 32 bits.
constexpr int widest_in_cluster = 512;  // Outputs, which the last block has a copy of per slice.

// Of a thread's blocked sum. A thread has more only in products that take many microseconds.
constexpr int terms_per_block = 256;

std::string obstacle(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  if (p.m != 1 && !p.quantized())
    return concat("the gemv kernel needs M = 1 or N = 1, but c has ", p.m, " by ", p.n,
                  " elements; leave `kernel` out");
  if (p.grouped()) return "the gemv kernel takes no groups; leave `kernel` out";
  if (p.epilogue.has_block_scales())
    return "the gemv kernel takes no block scales; leave `kernel` out";
  if (p.k == 0) return "the gemv kernel needs K > 0 and alpha other than 0; leave `kernel` out";
  if (task.batch_invariant)
    return "the gemv kernel sums in an order of its own, so it cannot be batch_invariant; leave "
           "one out";
  return p.quantized() ? quantized_kernel.obstacle(task, device) : "";
}

// Whether the kernel can read unaligned lines as words with that block.
bool can_shift(const Reading& reading, const Block& block) {
  return reading.along_k ? block.threads_x >= 3 * reading.width : block.groups % reading.width == 0;
}

// Appends the configuration whole, and with K in slices: a few that a cluster adds up, or as many
// as fill the device, which a second kernel does.
void propose_splits(const Task& task, const Reading& reading, Config config,
                    const Description& device, std::vector<Candidate>& out) {
  const Problem& p = task.problem;
  const Block block(p, config, reading, device);
  if (reading.shifted() && !can_shift(reading, block)) return;
  const int64_t rounds = ceil_div(p.k, int64_t{config.tile.k} * config.stages);
  const int64_t required = SplitK::required(p);
  const bool has_clusters =
      device.profile.has.clusters && config.tile.n <= widest_in_cluster && required == 0;
  const int64_t room = int64_t{block.resident} * device.compute_units;
  const int64_t unsplit = p.batch * block.across_n;

  std::vector<int64_t> wanted{1, room / unsplit / 2, room / unsplit, 3 * room / unsplit};
  for (const int cluster : {2, 3, 4, 6, 8}) {
    if (has_clusters && cluster * unsplit <= 6 * room) wanted.push_back(cluster);
  }
  std::sort(wanted.begin(), wanted.end());
  int previous = 0;
  for (const int64_t count : wanted) {
    config.splits = static_cast<int>(
        std::max({std::min(count, rounds), ceil_div(p.k, longest_slice), required}));
    config.splits = static_cast<int>(ceil_div(p.k, slice_length(p, config)));
    if (config.splits == std::exchange(previous, config.splits)) continue;
    config.cluster = has_clusters && config.splits <= max_cluster ? config.splits : 1;
    if (config.splits > std::max<int64_t>(config.cluster, required) &&
        SplitK(p, config.splits).workspace_bytes() > workspace_limit(p) / 2)
      continue;
    out.push_back({config, gemv::predict_us(task, device, config)});
  }
}

// Appends the configurations of a block of threads with that shape.
void propose_block(const Task& task, const Reading& reading, int threads, int threads_x,
                   const Description& device, std::vector<Candidate>& out) {
  const auto add = [&](int block_n, int block_k, int depth) {
    const Config config{.family = Kernel::gemv,
                        .tile = {1, block_n, block_k, threads / device.lanes},
                        .stages = depth,
                        .realigned = reading.shifted() ? 1 : 0};
    if (depth > 0) propose_splits(task, reading, config, device, out);
  };
  const int run = threads_x * reading.width;
  const int threads_y = threads / threads_x;
  const int loads = reading.loads();
  if (reading.along_k) {
    // The vector takes registers too: twice as many when it is shifted.
    add(threads_y, run, reading.shifted() ? loads / 4 : loads / 2);
    add(threads_y * 2, run, loads / 4);
    if (reading.access != Access::elements) add(threads_y * 4, run, reading.shifted() ? 1 : 2);
    return;
  }
  const int block_n = reading.shifted() ? run - reading.width : run;
  add(block_n, threads_y, loads / 2);
  // Sixteen sums leave no registers for more, nor does f64 unless there are some to spare.
  if (reading.width < 16 &&
      (task.problem.a_type() != DType::f64 || device.profile.has.spare_registers))
    add(block_n, threads_y, loads);
}

void propose_reading(const Task& task, bool shifts, const Description& device,
                     std::vector<Candidate>& out) {
  const Problem& p = task.problem;
  const Reading reading(p, shifts);
  if (shifts != reading.shifted()) return;
  const bool by_element = reading.access == Access::elements;
  const int narrowest = by_element ? 16 : reading.along_k || shifts ? 8 : 4;
  const int64_t line_length = reading.along_k ? p.k : p.n;
  for (const int threads : {128, 256, 512}) {
    if (by_element && threads != 256) continue;
    const int widest = reading.along_k ? threads : 64;
    for (int threads_x = narrowest; threads_x <= widest; threads_x *= 2) {
      if (threads_x > std::max(narrowest, 8) &&
          int64_t{threads_x} * reading.width >= 2 * line_length)
        break;
      propose_block(task, reading, threads, threads_x, device, out);
    }
  }
}

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  if (task.problem.quantized()) return quantized_kernel.propose(task, device, out);
  propose_reading(task, false, device, out);
  propose_reading(task, true, device, out);
}

// In each of a thread's sums.
int terms_per_step(const Reading& reading) { return reading.along_k ? reading.width : 1; }

KernelSource kernel_for(const Problem& p, const Config& config, const Reading& reading,
                        const Block& block, bool folds) {
  const int terms_per_round = config.stages * terms_per_step(reading);
  return instantiate("gemv/device/gemv.cu",
                     {{"A_TYPE", to_string(p.a_type())},
                      {"B_TYPE", to_string(p.b_type())},
                      {"OUTPUT", to_string(p.output)},
                      {"ALONG_K", reading.along_k},
                      {"THREADS", block.threads},
                      {"THREADS_X", block.threads_x},
                      {"RESIDENT_THREADS", reading.resident_threads()},
                      {"OUTPUTS", block.outputs},
                      {"DEPTH", config.stages},
                      {"ACCESS", name_of(reading.access)},
                      {"CONTIGUOUS", reading.contiguous},
                      {"DENSE_A", p.a.col_stride == 1},
                      {"BATCHED", p.batch > 1},
                      {"CLUSTERED", config.cluster > 1},
                      {"FOLD_ROUNDS", folds ? terms_per_block / terms_per_round : 0}});
}

// As gemv/device/add_up.h and gemv/device/mailbox.h lay it out.
int shared_bytes(const Problem& p, const Config& config, const Block& block) {
  constexpr int barrier_bytes = 16;  // With its alignment.
  const int rows = block.groups * (config.tile.n + config.tile.n / 32);
  const int letters = (config.cluster - 1) * config.tile.n;
  return (rows + letters) * size_of(accumulator_of(p.a_type())) + barrier_bytes;
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  if (task.problem.quantized()) return quantized_kernel.add_steps(task, device, plan);
  const Config& config = plan.config;
  const bool two_passes = has_second_pass(task.problem, config);
  const SplitK split_k(task.problem, config.splits);
  const Pointer partials = plan.reserve(two_passes ? split_k.workspace_bytes() : 0);
  const Problem p = two_passes ? split_k.first_pass(partials) : task.problem;
  const Reading reading(p, config.realigned != 0);
  const Block block(p, config, reading, device);
  const HeadStart head_start(p, config, block, device);
  const Readable a = readable(p.a, p.a_type(), p.batch, 1, p.k);
  const Readable b = readable(p.b, p.a_type(), p.batch, p.k, p.n);
  const int64_t block_k = int64_t{config.tile.k} * terms_per_block / terms_per_step(reading);
  const bool folds = p.a_type() != DType::i8 && slice_length(p, config) > block_k;
  if (folds) plan.shortest_k = block_k * config.splits + 1;

  Launch launch;
  launch.blocks[0] = grid_size(p.batch * config.splits * block.across_n);
  launch.threads = block.threads;
  launch.cluster = config.cluster;
  launch.shared_bytes = shared_bytes(p, config, block);
  launch.overlaps_previous = true;
  launch.buffers = {a.buffer, b.buffer, pointer_to(p.c)};
  launch.set_params(Params{.product = params_of(p),
                           .slice_stride = split_k.stride(),
                           .slice_length = static_cast<int>(slice_length(p, config)),
                           .a_origin = static_cast<int>(a.span.origin),
                           .b_origin = static_cast<int>(b.span.origin),
                           .slices = divisor_of(config.splits),
                           .blocks_n = divisor_of(block.across_n),
                           .first_wave = static_cast<unsigned>(head_start.blocks),
                           .prefetch_length = static_cast<int>(head_start.length),
                           .is_brief = head_start.is_brief ? 1 : 0});
  plan.steps.push_back({kernel_for(p, config, reading, block, folds), launch,
                        concat(reading.along_k ? "dot products" : "a weighted sum of rows",
                               ", with ", name_of(reading.access), " loads",
                               config.cluster > 1 ? concat("; clusters add up the ", config.cluster,
                                                           " split-K slices")
                                                  : "")});
  add_epilogue(p, plan.steps.back());
  if (two_passes) split_k.add_second_pass(partials, plan);
}

bool fuses_gate(const Task& task, const Description& device) {
  return task.problem.quantized() && obstacle(task, device).empty() &&
         quantized_kernel.fuses_gate(task, device);
}

}  // namespace
}  // namespace gemv

const Family gemv_family{gemv::obstacle,  gemv::propose, gemv::predict_us,
                         gemv::add_steps, nullptr,       gemv::fuses_gate};

}  // namespace tilemul::gpu
