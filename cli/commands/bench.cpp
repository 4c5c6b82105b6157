// `tilemul bench`: races tilemul against the libraries that are installed.
#include <algorithm>

#include "bench/benchmark.hpp"
#include "cases/selection.hpp"
#include "commands/commands.hpp"
#include "interrupts.hpp"
#include "output.hpp"
#include "plot/plotter.hpp"
#include "report/results_file.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// Lone calls are short and noisy, so they get more rounds.
constexpr std::int64_t streamed_rounds = 9;
constexpr std::int64_t lone_rounds = 31;

struct BenchArguments {
  CaseChoice cases;
  DeviceChoice device;
  OptionsChoice options;
  std::vector<std::string> against;
  std::string calls;
  bool lone = false;
  bool planned = false;
  std::int64_t rounds = 0;
  std::int64_t turn_ms = 2;
  std::string json;
  std::string csv;
  std::string plot_folder;
  std::vector<std::string> formats;
};

CallMode resolve_calls(const BenchArguments& arguments, Device device) {
  const bool on_cpu = device.backend == Backend::cpu;
  if (arguments.calls.empty()) {
    if (arguments.lone) return CallMode::lone;
    return on_cpu ? CallMode::streamed : CallMode::between;
  }
  const auto index = std::find(call_mode_names.begin(), call_mode_names.end(), arguments.calls) -
                     call_mode_names.begin();
  if (index == std::ssize(call_mode_names))
    refuse("--calls is ", quote(arguments.calls), "; use between, streamed or lone");
  const auto calls = static_cast<CallMode>(index);
  if (arguments.lone && calls != CallMode::lone)
    refuse("--lone conflicts with --calls ", arguments.calls, "; leave one out");
  if (on_cpu && calls == CallMode::between)
    refuse(
        "--calls between puts a GPU kernel after each call, but the device is the CPU; use "
        "streamed or lone");
  return calls;
}

// Each file is tried even if an earlier one failed, so that a long run is not lost.
bool save(const Runs& runs, const BenchArguments& arguments, std::optional<Plotter>& plotter) {
  bool saved = true;
  const auto attempt = [&](bool wanted, const auto& step) {
    try {
      if (wanted) step();
    } catch (const Error& error) {
      print_note(error.what());
      saved = false;
    }
  };
  attempt(!arguments.json.empty(), [&] { write_results_json(arguments.json, runs); });
  attempt(!arguments.csv.empty(), [&] { write_results_csv(arguments.csv, runs); });
  attempt(plotter.has_value(), [&] {
    print_note("wrote " + plotter->save_results(runs));
    for (const std::string& path : plotter->draw(runs)) print_note("wrote " + path);
    for (const std::string& path : plotter->draw_together(name_runs(runs, "")))
      print_note("wrote " + path);
  });
  return saved;
}

ExitCode bench(const BenchArguments& arguments) {
  const Options options = arguments.options.resolve();
  const DeviceInfo device = arguments.device.resolve(arguments.cases.dtypes());
  const CallMode calls = resolve_calls(arguments, device.device);
  if (arguments.planned && device.device.backend != Backend::cpu)
    refuse("--planned is for the CPU, but the device is ", to_string(device.device),
           "; leave it out");
  const std::vector<int> thread_counts = arguments.options.thread_counts();
  if (thread_counts.size() > 1 && device.device.backend != Backend::cpu)
    refuse("--threads has several counts, but the device is ", to_string(device.device),
           "; add --device cpu");
  const PeerSearch peers =
      arguments.cases.only_lists()
          ? PeerSearch{}
          : find_peers(device.device, std::ranges::max(thread_counts), arguments.against);
  const std::vector<Case> cases = arguments.cases.resolve(device.device.backend);
  if (arguments.cases.only_lists()) {
    if (arguments.json != "-") arguments.cases.list(cases);
    if (!arguments.json.empty()) write_cases_json(arguments.json, cases);
    return success;
  }
  check_outputs_differ("--json and --csv", arguments.json, arguments.csv);
  std::optional<Plotter> plotter;
  if (!arguments.plot_folder.empty())
    plotter.emplace("--plot", arguments.plot_folder, arguments.formats);

  const std::int64_t usual_rounds = calls == CallMode::lone ? lone_rounds : streamed_rounds;
  const Rules rules{options, arguments.rounds != 0 ? arguments.rounds : usual_rounds,
                    static_cast<double>(arguments.turn_ms) * 1e-3, arguments.planned};
  const Runs runs =
      run_benchmark({device, cases, rules, calls, arguments.cases.seed(), peers}, thread_counts);
  if (!save(runs, arguments, plotter)) return failed;

  const auto is_wrong = [](const Row& row) { return !row.ours.failure.empty(); };
  for (const Results& run : runs) {
    if (std::ranges::any_of(run.rows, is_wrong)) return failed;
  }
  return stop_requested() ? interrupted : success;
}

}  // namespace

void add_bench(Command& program) {
  Command command = program.subcommand("bench", "Race tilemul against the installed libraries");
  auto& arguments = command.on_run(bench);
  arguments.cases.declare(command);
  arguments.device.declare(command);
  arguments.options.declare(command, /*takes_several_thread_counts=*/true);
  command.add("--against LIB", arguments.against,
              "Race only this peer: a name, a CBLAS library's file, or none; may be repeated");
  command.add("--calls HOW", arguments.calls,
              "between other kernels (a GPU's default), streamed (a CPU's), or lone");
  command.add("--lone", arguments.lone, "Time single calls on an idle device: --calls lone");
  command.add("--planned", arguments.planned, "Time a MatmulPlan in place of matmul, on the CPU");
  command.add("--rounds", arguments.rounds, 1, 10000, "Turns for each library; default: 9");
  command.add("--turn-ms", arguments.turn_ms, 1, 10000, "The length of a turn; default: 2");
  command.add_json(arguments.json);
  command.add_output("--csv", arguments.csv, "Write the rows as CSV; - is standard output");
  command.add("--plot DIR", arguments.plot_folder,
              "Draw the results into this folder, and save them there");
  Plotter::declare_formats(command, arguments.formats);
}

}  // namespace tilemul::cli
