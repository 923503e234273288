#include "base/os/text_file.h"

#include "base/crypto/hash.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

std::string utf16(std::u16string_view text, bool little) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(little ? unit : unit >> 8);
    bytes += static_cast<char>(little ? unit >> 8 : unit);
  }
  return bytes;
}

TEST_CASE("a file reads the same however it was saved") {
  const Scratch scratch;
  const std::string saved = GENERATE(as<std::string>(), "ab é\n🙂\n", "\uFEFFab é\r\n🙂\r\n", "ab é\r🙂\r",
                                     utf16(u"\uFEFFab é\r\n🙂\r\n", true), utf16(u"\uFEFFab é\n🙂\n", false));
  CHECK(read_text(scratch.write("plain", saved), 100) == "ab é\n🙂\n");
  CHECK(read_text(scratch.write_gzip("packed", saved), 100) == "ab é\n🙂\n");
}

TEST_CASE("a line ending or a character may span two reads") {
  const Scratch scratch;
  const size_t length = GENERATE(32765, 32766, 32767, 65534, 65535, 65536);
  const std::string expected = std::string(length, 'a') + "🙂\nb";
  CHECK(read_text(scratch.write("wide", utf16(u"\uFEFF" + std::u16string(length, u'a') + u"🙂\r\nb", true)),
                  1 << 20) == expected);
  CHECK(read_text(scratch.write("split", expected), 1 << 20) == expected);
  CHECK(read_text(scratch.write("narrow", std::string(length, 'a') + "\r\nb"), 1 << 20) ==
        std::string(length, 'a') + "\nb");
}

TEST_CASE("a file that cannot be read is refused with its place") {
  const Scratch scratch;
  const auto read = [](const std::string& path) { return refusal([&] { read_text(path, 1 << 20); }); };
  const std::string packed = contents(scratch.write_gzip("whole", contents(kOwnRows)));
  CHECK_THAT(read(scratch.write("cut", packed.substr(0, packed.size() / 2))),
             ContainsSubstring("cut: the file is cut off"));
  CHECK_THAT(read(scratch.write("mixed", packed + "{}\n")), ContainsSubstring("other data after"));
  CHECK(read_text(scratch.write("joined", packed + packed + std::string(9, '\0')), 1 << 20) ==
        contents(kOwnRows) + contents(kOwnRows));
  CHECK_THAT(read(scratch.write("latin", "a\ncaf\xE9\n")), ContainsSubstring("latin:2: not valid UTF-8"));
  // A lone surrogate, a cut character, an overlong form, and a code above U+10FFFF.
  for (const std::string& bytes :
       {utf16(u"\uFEFFa\n\xD80A.", true), utf16(u"\uFEFFa\nb", false) + "c", std::string("a\n\xF0\x9F"),
        std::string("a\n\xC0\x80"), std::string("a\n\xF4\x90\x80\x80")})
    CHECK_THAT(read(scratch.write("broken", bytes)), ContainsSubstring("broken:2: not valid UTF-8"));
  CHECK_THAT(read(scratch.write("long", std::string(2 << 20, 'a'))),
             ContainsSubstring("long:1: the line is longer"));
  CHECK_THAT(read(scratch.path("absent")), ContainsSubstring("No such file"));
  CHECK_THAT(read(scratch.path()), ContainsSubstring("is a folder"));
}

TEST_CASE("JSON has limits, and takes Python's numbers") {
  CHECK(parse_json(R"({"a": NaN, "b": [-Infinity, -1], "NaN": "\" NaN ["})").dump() ==
        R"({"a":null,"b":[null,-1],"NaN":"\" NaN ["})");
  CHECK(parse_json(std::string(64, '[') + std::string(64, ']')).is_array());
  CHECK_THAT(refusal([] { parse_json(std::string(1'000'000, '[')); }), ContainsSubstring("nested deeper"));
  CHECK_THAT(refusal([] { parse_json("{\"a\": 1,}"); }), ContainsSubstring("not valid JSON (column 9"));
  CHECK_THAT(refusal([] { parse_json(std::string("{}\0{}", 5)); }), ContainsSubstring("zero byte"));
}

TEST_CASE("users' text cannot drive a terminal") {
  CHECK(printable("a\x1b[2J\r\né\xFF") == "a\\x1b[2J\\x0d\né\\xff");
}

TEST_CASE("a stranger's file name stays in its folder") {
  CHECK(stays_inside("sub/a..b.safetensors"));
  CHECK_FALSE(stays_inside(GENERATE("", "../a", "a/../../b", "/etc/a")));
}

TEST_CASE("SHA-256 gives the published digest") {
  CHECK(sha256_of_file(Scratch().write("abc", "abc")) ==
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_CASE("counts read as people write them") {
  CHECK(counted(1, "step") == "1 step");
  CHECK(counted(0, "step") == "0 steps");
  for (const auto& [count, text] : std::map<int64_t, std::string>{{999, "999"},
                                                                  {47'320, "47.3k"},
                                                                  {999'960, "1.0M"},
                                                                  {134'515'008, "134.5M"},
                                                                  {7'248'023'552, "7.2B"}})
    CHECK(format_count(count) == text);
}

}  // namespace
}  // namespace prefopt::test
