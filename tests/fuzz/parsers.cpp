#include "fuzz/parsers.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <stdexcept>

#include "cases/model.hpp"
#include "cases/sources.hpp"
#include "core/text.hpp"
#include "formats/npy.hpp"
#include "gpu/drivers/kernel_cache.hpp"
#include "gpu/plan/dense_task.hpp"
#include "gpu/plan/tuning.hpp"
#include "gpu/profiles/profile_file.hpp"
#include "mma/rewrite.hpp"
#include "plot/pictures.hpp"
#include "report/results_file.hpp"
#include "report/table.hpp"
#include "runtime/files.hpp"
#include "strings.hpp"

namespace tilemul::fuzz {
namespace {

namespace fs = std::filesystem;

const fs::path& scratch_folder() {
  static const struct Folder {
    fs::path path = fs::temp_directory_path() / concat("tilemul-fuzz-", getpid());
    Folder() { make_private_directory(path); }
    ~Folder() { fs::remove_all(path); }
  } folder;
  return folder.path;
}

std::string as_file(std::string_view bytes, const fs::path& path = scratch_folder() / "input") {
  fs::remove(path);  // Some file systems would wait for the disk to overwrite it.
  std::ofstream(path, std::ios::binary) << bytes;
  return path.string();
}

template <class Check>
void require(const char* promise, const Check& holds) {
  try {
    if (holds()) return;
  } catch (const Error& error) {
    throw std::logic_error(concat("broken: ", promise, ": ", error.what()));
  }
  throw std::logic_error(concat("broken: ", promise));
}

// Whether it is taken under some --dtype, or none.
bool npy(std::string_view bytes) {
  const std::string path = as_file(bytes);
  bool taken = false;
  for (const std::optional<DType> as :
       {std::optional<DType>(), {DType::f32}, {DType::bf16}, {DType::e4m3}, {DType::i8}}) {
    cli::Array array;
    try {
      array = cli::read_npy(path, as, as);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported_type) break;
      continue;
    }
    taken = true;
    require("an array is no larger than its file", [&] {
      return array.strides().size() == array.shape.size() && array.elements() <= std::ssize(bytes);
    });
    require("an array can be saved and read again", [&] {
      const std::string copy = scratch_folder() / "copy";
      cli::write_npy(copy, array);
      return cli::read_npy(copy, array.dtype, array.dtype).shape == array.shape;
    });
  }
  return taken;
}

bool all_have_work(const std::vector<cli::Case>& cases) {
  require("each case has work to do", [&] {
    return std::ranges::all_of(cases, [](const cli::Case& x) {
      return std::min({x.m, x.n, x.k, x.batch, x.count}) > 0;
    });
  });
  return true;
}

bool shapes(std::string_view bytes) {
  return all_have_work(cli::read_shapes_file(as_file(bytes), DType::f32));
}

bool ranges(std::string_view bytes) {
  std::vector<cli::Case> cases = cli::parse_shapes(std::string(bytes), DType::f32);
  for (cli::Case& each : cases) each.count = 1;
  return all_have_work(cases);
}

bool model(std::string_view bytes) {
  return all_have_work(cli::read_model(as_file(bytes), {1, 1 << 24}, DType::f32));
}

bool results(std::string_view bytes) {
  const std::string path = as_file(bytes);
  const cli::Runs read = cli::read_results_json(path);
  const auto names = [](const cli::Runs& runs) {
    std::string all;
    for (const cli::Results& run : runs) {
      for (const cli::Row& row : run.rows) all += run.threads() + " " + row.product.name() + "\n";
    }
    return all;
  };
  require("results can be shown, drawn and saved again", [&] {
    std::vector<cli::NamedRun> named;
    for (const cli::Results& run : read) {
      cli::format_preamble(run);
      for (const cli::Row& row : run.rows) cli::format_row(row, run.limits);
      for (const std::string& suite : run.suites()) cli::format_suite_summary(run, suite);
      cli::format_verdict(run);
      cli::make_pictures(run);
      named.push_back({run.threads(), &run});
    }
    cli::make_joint_pictures(named);
    cli::write_results_csv(path, read);
    cli::write_results_json(path, read);
    return names(cli::read_results_json(path)) == names(read);
  });
  return true;
}

bool shader(std::string_view bytes) {
  const mma::Rewritten once = mma::rewrite_msl(bytes);
  require("a shader without the helper is left alone",
          [&] { return once.definitions != 0 || once.text == bytes; });
  require("a second rewriting changes nothing",
          [&] { return mma::rewrite_msl(once.text).text == once.text; });
  return true;
}

class NoCompiler final : public gpu::Compiler {
 public:
  std::string version() const override { return "1.0"; }
  std::string path() const override { return ""; }
  gpu::Compiled compile(const gpu::KernelSource& /*source*/,
                        const gpu::Description& /*target*/) const override {
    return {};
  }
};

// An entry's key changes with the kernels, so the bytes are what follows it.
bool cache(std::string_view bytes) {
  static const fs::path folder = scratch_folder() / "cache";
  static const gpu::KernelSource source{"entry", "text"};
  static const gpu::Description& target = gpu::describe_architecture("sm_90");
  static const NoCompiler compiler;
  static const auto [file, key] = [] {
    gpu::KernelCache(folder).store(source, target, compiler, "");
    const fs::path entry = fs::directory_iterator(folder)->path();
    const std::string text = read_file(entry).value_or("");
    return std::pair{entry, text.substr(0, text.rfind(compiler.version() + "\n"))};
  }();
  as_file(key + std::string(bytes), file);
  const std::optional<std::string> binary = gpu::KernelCache(folder).find(source, target, compiler);
  require("a binary is the end of its entry", [&] { return !binary || bytes.ends_with(*binary); });
  return binary.has_value();
}

bool tuning(std::string_view bytes) {
  static const gpu::Task task = gpu::dense_task(DType::f16, "NT", 16, 4096, 1024);
  const std::string path = as_file(bytes);
  const std::optional<gpu::Config> config = gpu::Tuning(path).find(task);
  require("a configuration is one that the file spells",
          [&] { return !config || bytes.find(to_string(*config)) != std::string_view::npos; });
  require("saving to a file keeps its other lines", [&] {
    static const gpu::Task other = gpu::dense_task(DType::f32, "NN", 1, 2, 3);
    if (!config) return true;
    gpu::save_tuning(path, other, *config);
    const gpu::Tuning saved(path);
    return saved.find(task) == config && saved.find(other) == config;
  });
  return config.has_value();
}

// The shipped constants change, so the bytes replace as many of a good file's last lines.
bool profile(std::string_view bytes) {
  static const gpu::Description& card = gpu::describe_architecture("sm_90");
  static const std::vector<std::string> good =
      cli::split(cli::trim(gpu::profile_text(card, card.profile.costs)), '\n');
  const std::vector<std::string> given = cli::split(bytes, '\n');
  std::vector<std::string> lines(good.begin(),
                                 good.end() - std::min(std::ssize(given) - 1, std::ssize(good)));
  lines.insert(lines.end(), given.begin(), given.end());
  const gpu::ParsedProfile parsed = gpu::parse_profile(lines, card);
  require("a profile has either costs or a fault",
          [&] { return parsed.costs.has_value() == parsed.fault.empty(); });
  if (!parsed.costs) return false;
  require("a profile can be saved and read again", [&] {
    const std::string text = gpu::profile_text(card, *parsed.costs);
    return gpu::parse_profile(cli::split(text, '\n'), card).costs.has_value();
  });
  return true;
}

}  // namespace

bool feed(std::string_view parser, std::string_view bytes) try {
  static const std::map<std::string_view, bool (*)(std::string_view)> parsers{
      {"npy", npy},         {"shapes", shapes}, {"model", model},
      {"results", results}, {"shader", shader}, {"cache", cache},
      {"tuning", tuning},   {"ranges", ranges}, {"profile", profile}};
  return parsers.at(parser)(bytes);
} catch (const Error&) {
  return false;
}

}  // namespace tilemul::fuzz
