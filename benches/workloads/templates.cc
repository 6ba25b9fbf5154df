// Small, but slow to compile.
#include <iostream>
#include <map>
#include <regex>

int main(int count, char **arguments) {
    std::map<std::string, std::regex> compiled;
    for (int i = 1; i < count; i++) compiled.emplace(arguments[i], std::regex(arguments[i]));
    for (auto &[source, pattern] : compiled) std::cout << source << std::regex_search(arguments[0], pattern);
}
