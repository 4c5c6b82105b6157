// What a long run needs: a bar with the time left, and a way to stop early.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace tilemul::cli {

// Draws on standard error, and only if that is a terminal.
class Progress {
 public:
  // Each step's expected cost, in any one unit.
  explicit Progress(std::vector<double> costs);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { hide(); }

  // The steps before this one are finished.
  void show(std::size_t step, const std::string& label);

  // Call before printing anything else.
  void hide();

 private:
  std::vector<double> costs_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool shown_ = false;
};

// From now on the first Ctrl-C, or request to terminate, only makes `stop_requested` true.
void catch_interrupts();
bool stop_requested();

}  // namespace tilemul::cli
