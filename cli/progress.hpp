// A bar with the time that a long run has left.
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

}  // namespace tilemul::cli
