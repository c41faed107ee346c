#include "gdn/Tools/Tools.h"

int main(int argc, char **argv) { return gdn::runCli(argc, argv); }
