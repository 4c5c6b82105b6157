#include "interrupts.hpp"

#include <atomic>
#include <csignal>
#include <ctime>
#include <initializer_list>

namespace tilemul::cli {
namespace {

std::atomic<std::time_t> first_request{0};

// Wrappers such as `timeout` deliver one Ctrl-C twice, so only a later one ends the program.
void request_stop(int signal) {
  const std::time_t now = std::time(nullptr);
  if (first_request == 0) first_request = now;
  if (now - first_request < 2) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = request_stop;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

bool stop_requested() { return first_request != 0; }

}  // namespace tilemul::cli
