"""GloVe (Pennington et al. 2014)."""
