// Dumps what ROOT reads in each *.root of the working directory, into a folder named FILE.dump.
// TREE.BRANCH.TYPE gets the values of all entries as they lie in memory, and TREE.entries the number of entries.
// Each string goes to a file of its own name.
#include <TFile.h>
#include <TKey.h>
#include <TLeaf.h>
#include <TObjString.h>
#include <TSystem.h>
#include <TTree.h>

#include <filesystem>
#include <fstream>
#include <string>

void dump_tree(TTree& tree, const std::string& prefix) {
  std::ofstream(prefix + ".entries") << tree.GetEntries();
  for (auto leaf : TRangeDynCast<TLeaf>(tree.GetListOfLeaves())) {
    std::ofstream values(prefix + "." + leaf->GetName() + "." + leaf->GetTypeName(), std::ios::binary);
    for (Long64_t entry = 0; entry < tree.GetEntries(); ++entry) {
      if (leaf->GetBranch()->GetEntry(entry) < 0) gSystem->Exit(1);
      values.write(static_cast<const char*>(leaf->GetValuePointer()), leaf->GetLen() * leaf->GetLenType());
    }
  }
}

void dump() {
  for (const auto& item : std::filesystem::directory_iterator(".")) {
    if (item.path().extension() != ".root") continue;
    const std::string folder = item.path().string() + ".dump/";
    std::filesystem::create_directory(folder);
    TFile file(item.path().c_str());
    for (auto key : TRangeDynCast<TKey>(file.GetListOfKeys())) {
      if (auto tree = file.Get<TTree>(key->GetName())) dump_tree(*tree, folder + key->GetName());
      if (auto text = file.Get<TObjString>(key->GetName())) std::ofstream(folder + key->GetName()) << text->GetString();
    }
  }
}
