#include "emulator/emulator.hpp"

#include <cstring>
#include <new>

#include "core/elements.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "emulator/block.hpp"
#include "gpu/drivers/compiler.hpp"
#include "gpu/run/run.hpp"

namespace tilemul::emulator {
namespace {

constexpr std::align_val_t allocation_alignment{256};

void* address_of(gpu::Pointer pointer) {
  return static_cast<char*>(pointer.base) + pointer.byte_offset;
}

}  // namespace

void map_elements(GlobalMemory& memory, const verify::GuardedMatrix& matrix, int rights) {
  const ConstView view = storage_of(matrix.view());
  memory.map(view.data, matrix.bytes(), no_rights);
  for (std::int64_t index = 0; index < view.batch; ++index) {
    for (std::int64_t row = 0; row < view.rows; ++row) {
      for (std::int64_t col = 0; col < view.cols; ++col) {
        memory.grant(element_address(view, index, row, col), size_of(view.dtype), rights);
      }
    }
  }
}

const gpu::Description& description_of(std::string_view arch) {
  static const gpu::Description baseline =
      as_baseline(gpu::describe_architecture("sm_90"), 32 * 1024);
  return arch == "baseline" ? baseline : gpu::describe_architecture(arch);
}

EmulatedGpu::EmulatedGpu(std::string_view arch, Edit edit)
    : description_(description_of(arch)), edit_(std::move(edit)) {}

void* EmulatedGpu::allocate(std::size_t bytes) {
  void* base = operator new(bytes, allocation_alignment);
  std::memset(base, 0xff, bytes);  // NaN in every type.
  memory_.map(base, bytes);
  return base;
}

void EmulatedGpu::free(void* base) noexcept {
  memory_.unmap(base);
  operator delete(base, allocation_alignment);
}

void* EmulatedGpu::checked_address(gpu::Pointer pointer, std::size_t bytes) const {
  if (!memory_.holds(address_of(pointer), bytes)) {
    fail(ErrorCode::runtime_failure, "emulator: a copy of ", bytes, " bytes is out of bounds");
  }
  return address_of(pointer);
}

void EmulatedGpu::write(gpu::Pointer to, const void* from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(checked_address(to, bytes), from, bytes);
}

void EmulatedGpu::read(void* to, gpu::Pointer from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, checked_address(from, bytes), bytes);
}

void EmulatedGpu::copy(gpu::Pointer to, gpu::Pointer from, std::size_t bytes, Stream stream) {
  write(to, checked_address(from, bytes), bytes, stream);
}

gpu::KernelHandle EmulatedGpu::load(const gpu::KernelSource& source) {
  if (const auto found = modules_.find(source.text); found != modules_.end()) return &found->second;
  std::string text = gpu::flatten(source);
  if (edit_) edit_(text);
  return &modules_.emplace(source.text, compile(text, source.entry, description_)).first->second;
}

void EmulatedGpu::launch(gpu::KernelHandle kernel, const gpu::Launch& launch, Stream /*stream*/) {
  if (launch.buffers.size() > gpu::Launch::max_buffers)
    throw std::logic_error("the drivers have no room for so many buffers");
  Grid grid{.blocks = launch.blocks,
            .threads = launch.threads,
            .shared_bytes = launch.shared_bytes,
            .overlaps_previous = launch.overlaps_previous && description_.sm() >= 90,
            .params = launch.params};
  for (const gpu::Pointer buffer : launch.buffers) grid.buffers.push_back(address_of(buffer));
  run(*static_cast<const Module*>(kernel), grid, memory_);
}

std::unique_ptr<gpu::Recording> EmulatedGpu::record(
    const std::function<void(Stream)>& /*enqueue*/) {
  fail(ErrorCode::runtime_failure, "emulator: recordings are for timing, and it has no speed");
}

std::string emulate(const verify::Trial& trial, std::string_view arch, const Edit& edit,
                    const Wanted& wanted) try {
  const Options& options = trial.test().options;
  const Problem problem = make_problem(trial.call());
  if (problem.empty()) return trial.judge();

  EmulatedGpu device(arch, edit);
  const int input_rights = has_product(options) ? may_read : no_rights;
  const bool may_read_c =
      reads_c(options) || trial.test().in_place || trial.test().b_is_a_transposed;
  const int output_rights = may_read_c ? may_read | may_write : may_write;
  trial.call([&](const verify::GuardedMatrix& matrix) {
    const int rights = &matrix == &trial.a() || &matrix == &trial.b() ? input_rights : may_read;
    map_elements(device.memory(), matrix, &matrix == &trial.c() ? output_rights : rights);
    return matrix.view();
  });
  const gpu::Task task = gpu::make_task(problem, options);
  for (const gpu::Candidate& candidate : candidates(task, device.description())) {
    if (candidate.config.cluster > 1 || (wanted && !wanted(candidate.config))) continue;
    gpu::Executable(device, make_plan(task, device.description(), candidate.config))
        .run(problem, options.workspace, nullptr);
    return trial.judge();
  }
  return "no configuration is wanted and can be emulated";
} catch (const Error& error) {
  return error.what();
}

}  // namespace tilemul::emulator
