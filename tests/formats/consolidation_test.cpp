#include "formats/consolidation.h"

#include "base/random.h"
#include "formats/safetensors_header.h"
#include "support/process.h"
#include "support/shard_files.h"

namespace prefopt::test {
namespace {

int64_t below(Random& random, int64_t bound) { return static_cast<int64_t>(random.below(bound)); }

/// Cuts anywhere, again and again, so that the pieces form no grid and some are empty.
void split(const Box& box, Random& random, int depth, std::vector<Box>& boxes) {
  if (depth == 0 || box.sizes.empty() || random.below(5) == 0) {
    boxes.push_back(box);
    return;
  }
  const size_t dimension = random.below(box.sizes.size());
  Box low = box, high = box;
  low.sizes[dimension] = below(random, box.sizes[dimension] + 1);
  high.offsets[dimension] += low.sizes[dimension];
  high.sizes[dimension] -= low.sizes[dimension];
  for (const Box& half : {low, high}) split(half, random, depth - 1, boxes);
}

/// Each tensor's type, shape and bytes, through the index.
std::map<std::string, std::tuple<std::string, Extents, std::string>> read_whole(const fs::path& folder) {
  std::map<std::string, std::tuple<std::string, Extents, std::string>> tensors;
  const Json index = read_json_object(folder / "model.safetensors.index.json");
  int64_t total = 0;
  for (const auto& [name, file] : index["weight_map"].items()) {
    const fs::path path = folder / file.get<std::string>();
    const TensorEntry entry = read_safetensors_header(File(path, File::Mode::read)).at(name);
    CHECK(entry.begin % element_bytes(entry.dtype) == 0);
    tensors[name] = {entry.dtype, entry.shape, contents(path).substr(entry.begin, entry.end - entry.begin)};
    total += entry.end - entry.begin;
  }
  CHECK(index["metadata"]["total_size"] == total);
  return tensors;
}

TEST_CASE("any sharding of any tensor consolidates to what naive indexing cut it from") {
  Random random(1, 0);
  for (int round = 0; round < 40; ++round) {
    const Scratch scratch;
    std::map<std::string, std::tuple<std::string, Extents, std::string>> expected;
    std::map<int, std::vector<StoredPiece>> ranks;
    for (int number = 0; number < 12; ++number) {
      const std::string name = fmt::format("tensor {}", number);
      const std::string dtype =
          std::array{"F32", "BF16", "I64", "U8", "BOOL", "F64", "F8_E4M3"}.at(random.below(7));
      Extents shape(random.below(6));
      for (int64_t& extent : shape)
        extent = random.below(40) == 0 ? 0 : 1 + below(random, 24 / std::ssize(shape));
      std::string whole(TensorInfo{name, dtype, shape}.bytes(), '\0');
      for (char& byte : whole) byte = static_cast<char>(random.next());
      expected[name] = {dtype, shape, whole};
      std::vector<Box> boxes;
      // Twice over for some, so that their pieces overlap.
      for (int cover = random.below(4) == 0 ? 2 : 1; cover > 0; --cover)
        split({Extents(shape.size()), shape}, random, 4, boxes);
      random.shuffle(std::span(boxes));
      for (int rank = 0; const Box& box : boxes)
        ranks[rank++].push_back({name, dtype, box, cut_naively(whole, shape, box, element_bytes(dtype))});
    }
    for (const auto& [rank, pieces] : ranks) write_shard(scratch.path("shards"), rank, pieces);
    const int64_t window = std::array<int64_t, 4>{1, 13, 100, kWindowBytes}.at(round % 4);
    CAPTURE(round, window);
    write_consolidated(Shards(scratch.path("shards")), scratch.path(), {Weights::model, 4000, true}, window);
    REQUIRE((read_whole(scratch.path()) == expected));
  }
}

TEST_CASE("a run is as long as the box is contiguous") {
  const Extents shape{4, 5, 6};
  CHECK(Runs({{0, 0, 0}, {4, 5, 6}}, shape).length() == 120);
  CHECK(Runs({{1, 0, 0}, {2, 5, 6}}, shape).length() == 60);
  CHECK(Runs({{1, 2, 0}, {2, 3, 6}}, shape).length() == 18);
  CHECK(Runs({{0, 0, 1}, {4, 5, 2}}, shape).length() == 2);
  CHECK(Runs({{}, {}}, {}).length() == 1);
}

TEST_CASE("leaving out any piece is found as a gap within it") {
  Random random(2, 0);
  for (int round = 0; round < 300; ++round) {
    Extents shape(1 + random.below(4));
    for (int64_t& extent : shape) extent = 1 + below(random, 7);
    std::vector<Box> boxes;
    split({Extents(shape.size()), shape}, random, 4, boxes);
    std::erase_if(boxes, std::mem_fn(&Box::is_empty));
    const Coverage whole = examine_coverage(boxes, shape);
    REQUIRE((!whole.gap && !whole.overlaps));
    random.shuffle(std::span(boxes));
    const Box missing = boxes.back();
    const Box gap = examine_coverage(std::span(boxes).first(boxes.size() - 1), shape).gap.value_or(Box());
    REQUIRE(gap.sizes.size() == shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      CHECK(gap.offsets[axis] >= missing.offsets[axis]);
      CHECK(gap.offsets[axis] + gap.sizes[axis] <= missing.offsets[axis] + missing.sizes[axis]);
    }
  }
}

TEST_CASE("shards that do not make one tensor are refused, and nothing is written", "[slow]") {
  const auto piece = [](Extents offsets, Extents sizes, char fill = 'a', const char* dtype = "U8") {
    return StoredPiece{
        "w", dtype, {std::move(offsets), sizes}, std::string(TensorInfo{"", dtype, sizes}.bytes(), fill)};
  };
  const auto [pieces, message] = GENERATE_REF(table<std::vector<StoredPiece>, std::string>({
      {{piece({0, 0}, {2, 4}), piece({4, 0}, {2, 4})}, "w: no shard holds [2:4, 0:4] of its [6, 4]"},
      {{piece({0, 0}, {2, 2}), piece({0, 2}, {2, 2}), piece({2, 0}, {2, 2})}, "w: no shard holds [2:4, 2:4]"},
      {{piece({0, 2}, {2, 2})}, "w: no shard holds [0:2, 0:2]"},
      {{piece({0, 0}, {2, 3}), piece({0, 2}, {2, 2}, 'b')},
       "[0:2, 2:4] of w overlaps another file's, with other values"},
      {{piece({0}, {2}, 'a', "F32"), piece({2}, {2}, 'a', "I32")}, "w is I32 here, and F32 in"},
      {{piece({0}, {2}), piece({2, 0}, {2, 1})}, "its pieces have the shapes [2] and [2, 1]"},
      {{piece({0}, {2, 2})}, "cannot start at [0]"},
      {{piece({-1}, {2})}, "does not say where w starts"},
      {{piece({int64_t{1} << 50, int64_t{1} << 50}, {1, 1})}, "which no file can hold"},
      {{piece(Extents(33), Extents(33, 1))}, "more than 32 dimensions"},
      {std::vector<StoredPiece>(), "has no .safetensors file"},
  }));
  const Scratch scratch;
  fs::create_directory(scratch.path("shards"));
  for (int rank = 0; const StoredPiece& each : pieces) write_shard(scratch.path("shards"), rank++, {each});
  const Outcome outcome = run_prefopt({"consolidate", scratch.path("shards"), scratch.path("out")});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, ContainsSubstring(message));
  CHECK(std::ranges::distance(fs::directory_iterator(scratch.path())) == 1);
}

TEST_CASE("a config.json beside the shards shows that the last one is missing", "[slow]") {
  const Scratch scratch;
  const std::string folder = scratch.copy_model("shards");
  const std::string stored = contents(fs::path(folder) / "model.safetensors");
  const TensorEntries entries =
      read_safetensors_header(File(fs::path(folder) / "model.safetensors", File::Mode::read));
  fs::remove(fs::path(folder) / "model.safetensors");
  for (int rank = 0; rank < 2; ++rank) {
    std::vector<StoredPiece> pieces;
    for (const auto& [name, entry] : entries) {
      Box box{Extents(entry.shape.size()), entry.shape};
      box.offsets.back() = rank * (box.sizes.back() /= 2);
      pieces.push_back(
          {name, "F32", box,
           cut_naively(stored.substr(entry.begin, entry.end - entry.begin), entry.shape, box, 4)});
    }
    write_shard(folder, rank, pieces);
  }
  scratch.write("shards/._" + shard_name(0), "what macOS leaves");
  scratch.write("shards/reference/notes.txt", "a checkpoint has a folder of this name too");
  for (const char* command : {"consolidate", "export"}) {
    const Outcome outcome = run_prefopt({command, folder, scratch.path(command)});
    CHECK(outcome.err.empty());
    CHECK(run_prefopt({"train", kTinyConfig, "model.path=" + scratch.path(command), "training.max_steps=1",
                       "output.overwrite=true", "output.dir=" + scratch.path("run")})
              .status == 0);
  }
  CHECK_THAT(run_prefopt({"consolidate", folder, scratch.path("export")}).err,
             ContainsSubstring("already exists"));

  fs::remove(fs::path(folder) / shard_name(1));
  CHECK_THAT(run_prefopt({"consolidate", folder, scratch.path("out")}).err,
             ContainsSubstring("model.embed_tokens.weight: no shard holds [0:509, 20:40]"));
  fs::remove(fs::path(folder) / "config.json");
  CHECK_THAT(run_prefopt({"consolidate", folder, scratch.path("out")}).err,
             ContainsSubstring("warning: no manifest or config.json"));
}

TEST_CASE("shards that PyTorch wrote consolidate to the tensors that it was given") {
  const Scratch scratch;
  REQUIRE(run_prefopt({"consolidate", "tests/fixtures/pytorch-shards/shards", scratch.path("out")}).status ==
          0);
  const fs::path path = "tests/fixtures/pytorch-shards/whole.safetensors";
  const TensorEntries expected = read_safetensors_header(File(path, File::Mode::read));
  const auto actual = read_whole(scratch.path("out"));
  REQUIRE(actual.size() == expected.size());
  for (const auto& [name, entry] : expected) {
    CAPTURE(name);
    CHECK((actual.at(name) == std::tuple(entry.dtype, entry.shape,
                                         contents(path).substr(entry.begin, entry.end - entry.begin))));
  }
}

}  // namespace
}  // namespace prefopt::test
