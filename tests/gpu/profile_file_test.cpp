// The profile that `tilemul tune --profile` saves.
#include "gpu/profiles/profile_file.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <random>

#include "core/text.hpp"
#include "gpu/plan/dense_task.hpp"
#include "gpu/plan/kernel_set.hpp"
#include "gpu/plan/tuning.hpp"
#include "runtime/environment.hpp"
#include "runtime/files.hpp"

namespace tilemul::gpu {
namespace {

namespace fs = std::filesystem;

class ProfileFile : public testing::Test {
 protected:
  ProfileFile() {
    setenv("TILEMUL_CACHE_DIR", folder.c_str(), 1);
    make_private_directory(folder);
    slow_wgmma.hopper.launch = 1000;
  }

  ~ProfileFile() override {
    setenv("TILEMUL_CACHE_DIR", users_folder.c_str(), 1);
    fs::remove_all(folder);
  }

  // An H100 whose files this process has not yet read.
  static Description new_card() {
    static int count = 0;
    Description card = describe_architecture("sm_90");
    card.name = concat("Card ", ++count);
    return card;
  }

  // The plan of a card whose file is that of `slow_wgmma`, after the edit.
  Plan plan_after(const std::function<void(std::string&)>& edit) const {
    const Description card = new_card();
    std::string text = profile_text(card, slow_wgmma);
    edit(text);
    replace_file(profile_file(card), {text});
    return make_tuned_plan(task, card);
  }

  const std::string users_folder = environment("TILEMUL_CACHE_DIR");
  const fs::path folder = fs::path(testing::TempDir()) / concat("tilemul profile ", getpid());
  const Task task = dense_task(DType::f16, "NT", 1024, 1024, 1024);
  Costs slow_wgmma;
};

TEST_F(ProfileFile, OnceSavedItChangesThePlansOfThatCardAlone) {
  const Description card = new_card();
  EXPECT_EQ(make_tuned_plan(task, card).config.family, Kernel::hopper);
  save_profile(card, slow_wgmma);
  const Plan plan = make_tuned_plan(task, card);
  EXPECT_EQ(plan.config.family, Kernel::portable);
  EXPECT_TRUE(plan.reason.ends_with(profile_file(card).string())) << plan.reason;
  EXPECT_EQ(make_tuned_plan(task, new_card()).config.family, Kernel::hopper);
}

TEST_F(ProfileFile, OpensAsAnEditorSavesIt) {
  const Plan plan = plan_after([](std::string& text) {
    for (std::size_t i = text.find('\n'); i != std::string::npos; i = text.find('\n', i + 3))
      text.insert(i, " \r");
    text = "\xef\xbb\xbf" + text + "\r\n";
  });
  EXPECT_EQ(plan.config.family, Kernel::portable) << plan.reason;
}

TEST_F(ProfileFile, ABadOneIsIgnoredWithTheReason) {
  const std::array<const char*, 3> edits[] = {
      {"tilemul profile 1", "\x7f\x01", "is not a profile"},
      {"profile 1", "profile 2", "a later release"},
      {"sm_90 132", "sm_90 114", "another device"},
      {"sm_90", "sm_89", "another device"},
      {"hopper.launch 1000", "hopper.launch nan", "is damaged"},
      {"hopper.launch 1000", "hopper.launch -1", "is damaged"},
      {"hopper.launch 1000", "hopper.launch 1e300", "is damaged"},
      {"hopper.launch 1000", "hopper.launch 1,5", "is damaged"},
      {"hopper.launch", "hopper.lunch", "lacks hopper.launch"},
      {"hopper.launch 1000 ", "hopper.launch 1000 7", "another release"},
      {"hopper.launch", "hopper.removed 1 1\nhopper.launch", "another release"}};
  for (const auto& edit : edits) {
    const Plan plan = plan_after([&](std::string& text) {
      text.replace(text.find(edit[0]), std::string_view(edit[0]).size(), edit[1]);
    });
    EXPECT_EQ(plan.config, make_plan(task, new_card()).config) << edit[1];
    EXPECT_NE(plan.reason.find(edit[2]), std::string::npos) << plan.reason;
  }
}

TEST_F(ProfileFile, OneThatIsCutOffIsIgnored) {
  for (const double share : {0.0, 0.003, 0.5, 0.9995}) {
    const Plan plan = plan_after([&](std::string& text) {
      text.resize(static_cast<std::size_t>(share * static_cast<double>(text.size())));
    });
    EXPECT_NE(plan.reason.find("is ignored"), std::string::npos) << plan.reason;
  }
}

TEST_F(ProfileFile, OneOfALaterVersionIsLeftAloneAndADamagedOneIsReplaced) {
  const Description card = new_card();
  replace_file(profile_file(card), {"tilemul profile 2\n"});
  EXPECT_THROW(save_profile(card, slow_wgmma), Error);
  EXPECT_EQ(read_file(profile_file(card)), "tilemul profile 2\n");
  replace_file(profile_file(card), {"tilemul profile 1\ndev"});
  save_profile(card, slow_wgmma);
  EXPECT_EQ(as_tuned(card).profile.costs.hopper.launch, 1000);
}

// A layer's kernel set may give a product a tile that was proposed for another M.
bool is_candidate_of_its_layer(Task task, const Description& card, const Config& config) {
  for (std::int64_t m = 0; m <= largest_m_of_sets; m += 8) {
    if (m != 0) callers_m(task.problem) = m;
    if (std::ranges::count(candidates(task, card), config, &Candidate::config) != 0) return true;
  }
  return false;
}

// The promises of docs/numerics.md are tested for the shipped profile's candidates.
TEST(AnyCosts, OnlyChooseAmongTheSameCandidates) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  const auto side = [&] { return static_cast<int>(std::exp2(random() % 1400 / 100.0)); };
  for (int i = 0; i < 120; ++i) {
    const Description& card =
        i % 2 == 0 ? describe_architecture("sm_90")
                   : known_architectures().at(random() % known_architectures().size());
    Costs costs;
    for (const Costs::Constant& constant : costs.constants())
      constant.value = std::array{Costs::least, constant.value, Costs::most}.at(random() % 3);
    const Task task =
        dense_task(i % 3 == 0 ? DType::f32 : DType::bf16, layouts.at(random() % 4),
                   i % 5 == 0 ? 1 : side(), side(), side(), {.batch_invariant = i % 4 < 2});
    const std::vector<Candidate> usual = candidates(task, card);
    const std::vector<Candidate> ranked = candidates(task, card.with(costs));
    ASSERT_TRUE(std::isfinite(ranked.back().predicted_us));
    ASSERT_TRUE(is_candidate_of_its_layer(task, card, ranked.front().config));
    for (const Candidate& candidate : std::span(ranked).subspan(1))
      ASSERT_NE(std::ranges::find(usual, candidate.config, &Candidate::config), usual.end());
    EXPECT_EQ(make_plan(task, card.with(costs)).steps.back().kernel.text,
              make_plan(task, card, ranked.front().config).steps.back().kernel.text);
  }
}

}  // namespace
}  // namespace tilemul::gpu
