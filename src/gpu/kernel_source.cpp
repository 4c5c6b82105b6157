#include "gpu/kernel_source.hpp"

#include <filesystem>

#include "core/text.hpp"
#include "runtime/files.hpp"
#include "runtime/shared_library.hpp"

namespace tilemul::gpu {
namespace {

std::vector<SourceFile> load_files() {
  std::vector<SourceFile> files = {
#include "embedded_kernels.inc"
  };
  const std::filesystem::path directory = environment("TILEMUL_KERNEL_DIR");
  if (directory.empty()) return files;
  std::error_code error;
  if (!std::filesystem::is_directory(directory, error)) {
    refuse("TILEMUL_KERNEL_DIR is ", directory, ", which is not a folder; point it at a copy of ",
           "src/gpu/kernels, or unset it");
  }
  for (SourceFile& file : files) {
    if (auto text = read_file(directory / file.name)) file.text = std::move(*text);
  }
  return files;
}

}  // namespace

const std::vector<SourceFile>& kernel_files() {
  static const std::vector<SourceFile> files = load_files();
  return files;
}

KernelSource instantiate(std::string_view file, std::initializer_list<Constant> constants) {
  KernelSource source{std::string("tilemul_").append(file.substr(0, file.find('.'))), ""};
  for (const Constant& constant : constants) {
    source.text.append("#define ").append(constant.name).append(" ").append(constant.value) += '\n';
  }
  source.text.append("#include \"").append(file).append("\"\n");
  return source;
}

}  // namespace tilemul::gpu
