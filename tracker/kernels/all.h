// Every kernel. A back end defines MAP and EXPAND, and then expands KERNELS.
#pragma once
#include "seeds.h"
#include "vertices.h"

#define KERNELS           \
  MAP(ClearBins)          \
  MAP(BinHits)            \
  EXPAND(ScanBins)        \
  MAP(FillBins)           \
  MAP(SortBins)           \
  EXPAND(ListUnused)      \
  MAP(GatherUnused)       \
  EXPAND(FindTriplets)    \
  MAP(FindSeeds)          \
  MAP(NoSeeds)            \
  MAP(SurveyFrames)       \
  EXPAND(GroupSeeds)      \
  MAP(ClearArrivals)      \
  EXPAND(FindTracklets)   \
  EXPAND(FindCells)       \
  MAP(DeepenChains)       \
  EXPAND(NumberCells)     \
  EXPAND(StartRoads)      \
  EXPAND(GrowRoads)       \
  EXPAND(ScoreRoads)      \
  MAP(ListCandidateHits)  \
  MAP(ClaimHits)          \
  MAP(TakeHits)           \
  EXPAND(ListUndecided)   \
  MAP(FinishRounds)       \
  EXPAND(ListWinners)     \
  MAP(FindTwins)          \
  MAP(KeepTracks)         \
  EXPAND(ListTracks)      \
  EXPAND(ListTrackHits)   \
  MAP(FitTracks)          \
  EXPAND(ListTrackPoints) \
  MAP(FindTrackPeaks)     \
  EXPAND(ListPeaks)       \
  MAP(AssignTracks)       \
  MAP(FitVertices)        \
  EXPAND(KeepVertices)    \
  MAP(CountFrames)        \
  MAP(RenumberVertices)
