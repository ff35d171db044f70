"""An ordinary Flower app. The two lines marked "Chary" make its averaging secure."""
