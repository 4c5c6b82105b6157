// A K that is too long for one plan is multiplied in segments, whose sums are added in f64. That
// bounds the error of floats at any K, and keeps sums of i8 exact beyond 32 bits.
#include <algorithm>
#include <cstring>
#include <limits>

#include "core/text.hpp"
#include "cpu/run/panels.hpp"
#include "cpu/run/run.hpp"
#include "cpu/run/scratch.hpp"

namespace tilemul::cpu {
namespace {

using std::int32_t;
using std::int64_t;

constexpr int64_t largest_i32 = std::numeric_limits<int32_t>::max();
constexpr int64_t largest_i8_product = int64_t{128} * 128;
constexpr int64_t most_i8_terms = overflowing_k - 1;

// Segments begin at whole chains and whole quantised blocks.
constexpr int64_t segment_step = chain_steps;
static_assert(segment_step % QuantizedBlock::k == 0);

int64_t i8_segment_length(int64_t k) {
  return k <= most_i8_terms ? k : even_block(k, most_i8_terms & -segment_step, segment_step);
}

// A much longer panel would take the memory beyond `most_scratch_bytes`.
constexpr int64_t longest_side = 4096;

// Goes through C a panel at a time. Its memory holds a panel's totals, a segment's sums, and then
// the workspace for that segment.
class Segmenter {
 public:
  Segmenter(const Planner& planner, const Problem& p, int64_t segment_k)
      : planner_(planner),
        p_(p),
        sum_type_(planner.machine.kernels(p.b_format).sum_type),
        panels_(p, sum_type_, longest_side, segment_k),
        sums_offset_(panels_.elements() * int64_t{sizeof(double)}),
        workspace_offset_(sums_offset_ + panels_.elements() * size_of(sum_type_)) {}

  std::size_t scratch_bytes() const {
    int64_t most = 0;
    panels_.for_each_size([&](const Box& at) {
      most = std::max(most, planner_(panels_.bare_product(p_, at, nullptr)).scratch_bytes);
    });
    return workspace_offset_ + Scratch::workspace_for(static_cast<std::size_t>(most));
  }

  [[gnu::noinline]] void multiply(const Workspace& workspace) const {
    // The totals of integers reach C as f32 too.
    const Kernels& kernels =
        planner_.machine.kernels({sum_type_ == DType::f64 ? DType::f64 : DType::f32});
    for_each_panel(workspace, [&](const Box& at, const Box& size, std::byte* memory) {
      const int64_t bytes = kernels.sum_bytes;
      std::byte* sums = memory + (sum_type_ == DType::f64 ? 0 : sums_offset_);
      for_rows(size, planner_.threads, [&](int64_t batch, int64_t row, int64_t rows) {
        const int64_t first = (batch * size.m + row) * size.n;
        if (sum_type_ != DType::f64) {
          std::copy_n(reinterpret_cast<const double*>(memory) + first, rows * size.n,
                      reinterpret_cast<float*>(sums) + first);
        }
        finish(kernels,
               block_of(subproblem_of(p_, at.batch + batch), at.m + row, at.n, rows, size.n),
               {sums + first * bytes, size.n * bytes, bytes});
      });
    });
  }

  void refuse_overflow(const Workspace& workspace) const {
    for_each_panel(workspace, [&](const Box& at, const Box& size, const std::byte* memory) {
      const auto* total = reinterpret_cast<const double*>(memory);
      for (int64_t i = 0; i < size.batch * size.m; ++i) {
        const Matrix c =
            from(matrix_of(p_.c, at.batch + i / size.m, sizeof(int32_t)), at.m + i % size.m, at.n);
        for (int64_t j = 0; j < size.n; ++j) {
          auto value = static_cast<int64_t>(*total++);
          if (p_.epilogue.reads_c()) value += *reinterpret_cast<const int32_t*>(from(c, 0, j).data);
          if (value == static_cast<int32_t>(value)) continue;
          refuse("matmul: c is i32, which cannot hold ", value, ", the sum of ", p_.k, " products",
                 p_.epilogue.reads_c() ? " and an element of c" : "",
                 "; make c f32, or multiply parts of k and add them in 64 bits");
        }
      }
    });
  }

 private:
  template <class Sum>
  void add_segment(const Box& at, std::byte* memory) const {
    const Box size = panels_.size_at(at);
    for_rows(size, planner_.threads, [&](int64_t batch, int64_t row, int64_t rows) {
      const int64_t first = (batch * size.m + row) * size.n;
      const Sum* sums = reinterpret_cast<const Sum*>(memory + sums_offset_) + first;
      double* totals = reinterpret_cast<double*>(memory) + first;
      for (int64_t i = 0; i < rows * size.n; ++i) totals[i] = (at.k > 0 ? totals[i] : 0) + sums[i];
    });
  }

  // Calls `use(at, size, memory)` when the memory begins with that panel's totals.
  template <class Use>
  void for_each_panel(const Workspace& workspace, const Use& use) const {
    const std::size_t bytes = scratch_bytes();
    const Scratch scratch(bytes, workspace);
    std::byte* memory = scratch.data();
    const auto add = sum_type_ == DType::i32   ? &Segmenter::add_segment<int32_t>
                     : sum_type_ == DType::f32 ? &Segmenter::add_segment<float>
                                               : &Segmenter::add_segment<double>;
    panels_.for_each([&](const Box& at) {
      const Problem segment = panels_.bare_product(p_, at, memory + sums_offset_);
      if (segment.epilogue.triangle && at.k == 0)  // The rest is added up too.
        std::memset(memory + sums_offset_, 0, workspace_offset_ - sums_offset_);
      run(planner_(segment), segment, {memory + workspace_offset_, bytes - workspace_offset_});
      (this->*add)(at, memory);
      if (at.k + segment.k == p_.k) use(at, panels_.size_at(at), memory);
    });
  }

  const Planner& planner_;
  const Problem& p_;
  DType sum_type_;
  Panels panels_;
  int64_t sums_offset_;
  int64_t workspace_offset_;
};

// As far as is known without reading an element.
bool may_overflow(const Problem& p) {
  return p.output == DType::i32 && p.k > (p.epilogue.reads_c() ? 0 : most_i8_terms);
}

// Whether no sum of k products can take an element of C out of i32.
bool c_has_room(const Problem& p) {
  if (p.k > most_i8_terms) return false;
  const auto room = static_cast<std::uint32_t>(largest_i32 - p.k * largest_i8_product);
  std::uint32_t outside = 0;
  for (int64_t batch = 0; batch < p.batch; ++batch) {
    for (int64_t i = 0; i < p.m; ++i) {
      const auto* row = static_cast<const std::uint32_t*>(p.c.address()) +
                        batch * p.c.batch_stride + i * p.c.row_stride;
      int64_t j = 0;
      constexpr int run = 32;  // A loop of a fixed length is vectorised.
      for (; p.c.col_stride == 1 && j + run <= p.n; j += run) {
        for (int e = 0; e < run; ++e) outside |= row[j + e] + room > 2 * room;
      }
      for (; j < p.n; ++j) outside |= row[j * p.c.col_stride] + room > 2 * room;
    }
  }
  return outside == 0;
}

}  // namespace

int64_t segment_length(const Plan& plan, const Problem& p) {
  // Sums into i32 may wrap on their way to a result that fits.
  if (p.a_type() == DType::i8) return p.output == DType::i32 ? p.k : i8_segment_length(p.k);
  if (p.epilogue.has_block_scales()) return p.k;  // Their partial sums are added in f32.
  // A total takes 128 chains, or 512 of AMX's short sums. The dot kernel shares K among its lanes.
  const int64_t longest_slice = uses_amx(plan.tiling) ? 1 << 14
                                : is_dot(plan.method) ? 1 << 17
                                                      : 128 * plan.chain_steps;
  return even_block(p.k, plan.k_slices * longest_slice, segment_step);
}

void plan_and_run(const Planner& planner, const Problem& problem, const Workspace& workspace) {
  if (problem.gated()) return run_gated(planner, problem, workspace);
  if (problem.symmetry != Symmetry::none) return run_symmetric(planner, problem, workspace);
  if (is_complex(problem.output)) return run_complex(planner, problem, workspace);
  const Plan plan = planner(problem);
  const int64_t segment_k = segment_length(plan, problem);
  if (segment_k == problem.k) return run(plan, problem, workspace);
  Segmenter(planner, problem, segment_k).multiply(workspace);
}

void refuse_overflow(const Planner& planner, const Problem& problem, const Workspace& workspace) {
  if (!may_overflow(problem)) return;
  if (workspace.data != nullptr) check_workspace(workspace, workspace_for(planner, problem));
  if (!c_has_room(problem))
    Segmenter(planner, problem, i8_segment_length(problem.k)).refuse_overflow(workspace);
}

std::size_t workspace_for(const Planner& planner, const Problem& problem) {
  if (problem.gated()) return workspace_for_gate(planner, problem);
  if (problem.symmetry != Symmetry::none) return workspace_for_symmetric(planner, problem);
  if (is_complex(problem.output)) return workspace_for_complex(planner, problem);
  const Plan plan = planner(problem);
  const int64_t segment_k = segment_length(plan, problem);
  std::size_t bytes = segment_k == problem.k
                          ? static_cast<std::size_t>(plan.scratch_bytes)
                          : Segmenter(planner, problem, segment_k).scratch_bytes();
  if (may_overflow(problem))
    bytes =
        std::max(bytes, Segmenter(planner, problem, i8_segment_length(problem.k)).scratch_bytes());
  return Scratch::workspace_for(bytes);
}

}  // namespace tilemul::cpu
