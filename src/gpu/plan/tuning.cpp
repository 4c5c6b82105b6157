#include "gpu/plan/tuning.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <memory>
#include <mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "core/text.hpp"
#include "gpu/drivers/kernel_cache.hpp"
#include "gpu/profiles/profile_file.hpp"
#include "runtime/files.hpp"

namespace tilemul::gpu {
namespace {

constexpr std::string_view header = "tilemul tuning 1";

std::atomic<std::int64_t> generation = 0;

// Without the byte-order mark and carriage returns that an editor may have added.
std::vector<std::string> read_lines(const std::filesystem::path& file) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::string text = read_file(file).value_or("");
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    lines.push_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  }
  return lines;
}

// Keeps two processes that tune at once from dropping each other's lines.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : file_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (file_ >= 0) flock(file_, LOCK_EX);  // Some network file systems have no locks.
  }
  ~FolderLock() {
    if (file_ >= 0) close(file_);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int file_;
};

// Empty if there is no cache folder.
std::filesystem::path file_for(std::string_view kind, const Description& device) {
  std::string name = device.name;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char letter) { return std::isalnum(letter) == 0; },
      '-');
  const std::filesystem::path folder = cache_directory();
  return folder.empty() ? folder : folder / concat(kind, "-", name, ".txt");
}

// All that `tune` has saved for a device.
struct Saved {
  Tuning tuning;
  std::optional<Costs> costs;
  std::string remark;  // On the profile's file, if there is one.

  explicit Saved(const Description& device) : tuning(tuning_file(device)) {
    const std::filesystem::path file = profile_file(device);
    if (std::error_code ignored; !exists(file, ignored)) return;
    const ParsedProfile parsed = parse_profile(read_lines(file), device);
    costs = parsed.costs;
    remark = costs ? concat("the costs are those of ", file.string())
                   : concat(file.string(), " is ignored, since ", parsed.fault);
  }
};

// Reads a device's files once, and again after this process has saved to one.
std::shared_ptr<const Saved> saved_for(const Description& device) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, std::shared_ptr<const Saved>> by_device;
  static std::int64_t read_in_generation = 0;
  const std::lock_guard lock(mutex);
  if (const std::int64_t now = generation; std::exchange(read_in_generation, now) != now)
    by_device.clear();
  std::shared_ptr<const Saved>& saved = by_device[{device.name, device.compute_units}];
  if (!saved) saved = std::make_shared<Saved>(device);
  return saved;
}

}  // namespace

Tuning::Tuning(const std::filesystem::path& file) {
  const std::vector<std::string> lines = read_lines(file);
  if (lines.empty() || lines.front() != header) return;
  for (const std::string& line : lines) {
    const std::size_t colon = line.rfind(": ");
    if (colon == std::string::npos) continue;
    if (const auto config = parse_config(line.substr(colon + 2)))
      configs_[line.substr(0, colon)] = *config;
  }
}

std::optional<Config> Tuning::find(const Task& task) const {
  const auto found = configs_.empty() ? configs_.end() : configs_.find(to_string(task));
  if (found == configs_.end()) return std::nullopt;
  return found->second;
}

std::filesystem::path tuning_file(const Description& device) { return file_for("tuning", device); }

std::filesystem::path profile_file(const Description& device) {
  return file_for("profile", device);
}

void save_tuning(const std::filesystem::path& file, const Task& task, const Config& config) {
  make_private_directory(file.parent_path());
  const FolderLock lock(file.parent_path());
  std::vector<std::string> lines = read_lines(file);
  if (std::error_code ignored; exists(file, ignored) && !read_file(file))
    refuse("tune: ", file.string(), " cannot be read, and saving would lose its lines");
  if (lines.empty()) lines.emplace_back(header);
  if (lines.front() != header) {
    refuse("tune: ", file.string(), " does not start with '", header,
           "'; use the newer tilemul that wrote it, or move it away");
  }
  const std::string start = to_string(task) + ": ";
  std::string text;
  for (const std::string& line : lines) {
    if (!line.starts_with(start)) text.append(line) += '\n';
  }
  replace_file(file, {text, start, to_string(config), "\n"});
  ++generation;
}

void prepare_to_save_profile(const Description& device) {
  const std::filesystem::path file = profile_file(device);
  if (file.empty())
    refuse("tune: there is no private cache folder to save to; set TILEMUL_CACHE_DIR to one");
  make_private_directory(file.parent_path());
  if (const std::optional<std::string> reason = why_unwritable(file))
    refuse("tune: cannot save ", file.string(), ": ", *reason);
  if (parse_profile(read_lines(file), device).is_later)
    refuse("tune: a later tilemul wrote ", file.string(),
           "; use that release, or move the file away");
}

void save_profile(const Description& device, const Costs& costs) {
  prepare_to_save_profile(device);
  replace_file(profile_file(device), {profile_text(device, costs)});
  ++generation;
}

std::int64_t tuning_generation() { return generation.load(std::memory_order_relaxed); }

Description as_tuned(const Description& device) {
  return device.with(saved_for(device)->costs.value_or(device.profile.costs));
}

std::string profile_remark(const Description& device) { return saved_for(device)->remark; }

Plan make_tuned_plan(const Task& task, const Description& device) {
  const std::optional<Config> config = saved_for(device)->tuning.find(task);
  // Tuning times operands that are apart, so it never sees what a triangle saves.
  const bool is_triangular = config && task.problem.symmetry != Symmetry::none &&
                             candidates(task, device).front().config.triangular;
  if (config && !is_triangular && can_run(task, device, *config)) {
    Plan plan = make_plan(task, device, *config);
    plan.reason = "the fastest that was measured, as " + tuning_file(device).string() + " says";
    return plan;
  }
  Plan plan = make_plan(task, as_tuned(device));
  if (const std::string remark = profile_remark(device); !remark.empty())
    plan.reason += "; " + remark;
  return plan;
}

}  // namespace tilemul::gpu
